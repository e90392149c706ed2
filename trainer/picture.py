"""Many images as one."""

import io

import numpy as np
from PIL import Image


def grid(images: np.ndarray) -> bytes:
    """A PNG with these uint8 images in rows, as near a square as they make."""
    across = int(np.ceil(np.sqrt(len(images))))
    images = np.pad(images, [(0, -len(images) % across), (0, 0), (0, 0), (0, 0)])
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(images, len(images) // across)])
    file = io.BytesIO()
    Image.fromarray(sheet[..., 0] if sheet.shape[-1] == 1 else sheet).save(file, "PNG")
    return file.getvalue()
