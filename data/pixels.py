"""From an image file of any format to the encoded image that a record holds."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tpuline.job.data import Data

MAX_PIXELS = 64_000_000
MAX_BYTES = 128 * 2**20
MAX_USUAL_SIDE = 512
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
JPEG_QUALITY = 95
SIDEWAYS = (5, 6, 7, 8)

Shape = tuple[int, int, int]
"""Height, width and channels."""

# Pillow warns of sizes that are refused here by name, and of damaged metadata that does no harm.
warnings.filterwarnings("ignore", module=r"PIL\.")


class BadImage(Exception):
    """The message is the reason, to follow the file's name."""


def normalised(content: bytes, shape: Shape) -> tuple[bytes, Shape]:
    """The image upright, opaque, in 8 bits and of this shape; and the shape that it had.

    A JPEG stays a JPEG. All else becomes a PNG, which loses nothing more.
    """
    size, mode = (shape[1], shape[0]), "L" if shape[2] == 1 else "RGB"
    with _opened(content) as image:
        found, orientation = _shape(image), image.getexif().get(ExifTags.Base.Orientation, 1)
        lossy = image.format in ("JPEG", "MPO")
        plain = image.format in ("JPEG", "PNG") and orientation == 1 and not image.has_transparency_data
        if plain and (image.size, image.mode) == (size, mode):
            image.load()
            return content, found
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, for a part of the work.
        image.draft(mode, size[::-1] if orientation in SIDEWAYS else size)
        ImageOps.exif_transpose(image, in_place=True)
        resized = _opaque(image, mode).resize(size, Image.Resampling.BILINEAR)
    return encoded(resized, lossy), found


def encoded(image: Image.Image, lossy: bool = False) -> bytes:
    stream = io.BytesIO()
    image.info = {}
    if lossy:
        image.save(stream, "JPEG", quality=JPEG_QUALITY)
    else:
        image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def measured(content: bytes) -> Shape:
    """The shape as a viewer shows it, once the whole image has been decoded."""
    with _opened(content) as image:
        shape = _shape(image)
        image.draft(None, (1, 1))
        image.load()
    return shape


def usual_shape(shapes: Counter[Shape], data: Data) -> Shape:
    """What the job asks for, and for the rest the most common size, and gray only if all are."""
    found = shapes or Counter([(1, 1, 1)])
    usual = found.most_common(1)[0][0][:2]
    height, width = data.size or (max(1, round(side * min(1, MAX_USUAL_SIDE / max(usual)))) for side in usual)
    return height, width, data.channels or max(shape[2] for shape in found)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise BadImage(f"{size >> 20:,} MB is over the limit of {MAX_BYTES >> 20} MB")


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise BadImage(f"it is over the limit of {MAX_PIXELS // 10**6} million pixels") from None
    except Image.UnidentifiedImageError:
        raise BadImage(f"it is no {', '.join(FORMATS[:-1])} or {FORMATS[-1]} image") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders answer damage with errors of many types.
        raise BadImage(f"it is damaged ({error})") from None


def _shape(image: Image.Image) -> Shape:
    sideways = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
    height, width = image.size if sideways else image.size[::-1]
    return height, width, 1 if image.mode != "P" and Image.getmodebase(image.mode) == "L" else 3


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    """In 8 bits, on white."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep gray to white.
        levels = np.asarray(image)
        full = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else max(255, levels.max())
        gray = np.rint(np.clip(levels * np.float32(255 / full), 0, 255)).astype(np.uint8)
        gray[levels == image.info.get("transparency")] = 255
        image = Image.fromarray(gray)
    elif image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == mode else image.convert(mode)
