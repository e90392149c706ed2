"""Texts and images as a few numbers each. A trait is a measure or, where it is true or false, a flaw."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from tpuline.data.parallel import ordered_map

Traits = dict[str, np.ndarray]

MEASURED_CHARACTERS = 400
SHARES = {"share of letters": r"[\pL\pM]+", "share of spaces": r"\s+", "share beyond ASCII": r"[^\x00-\x7f]+"}
GARBLED = r"\x{FFFD}|[ÂÃÐÑ][\x{80}-\x{BF}]|â[€\x{80}]|\x00"
"""What UTF-8 becomes when it is read as another encoding, or another encoding as UTF-8."""
FAINTEST = 0.004
"""A contrast of one grey level."""


def of_texts(texts: pa.Array, whole: bool) -> Traits:
    """Only a `whole` text's length means something: a line's depends on how the file was wrapped."""
    texts = pa.array(
        [(text or b"").decode(errors="replace") for text in texts.cast(pa.binary()).to_pylist()], pa.string()
    )
    starts = pc.utf8_slice_codeunits(texts, 0, MEASURED_CHARACTERS)
    lengths = pc.utf8_length(starts).to_numpy()
    traits = {
        name: 1 - pc.utf8_length(pc.replace_substring_regex(starts, pattern, "")).to_numpy() / lengths.clip(1)
        for name, pattern in SHARES.items()
    }
    traits |= {"length": pc.utf8_length(texts).to_numpy().astype(float)} if whole else {}
    return traits | {"garbled": pc.match_substring_regex(texts, GARBLED).to_numpy(False)}


def of_images(files: pa.Array) -> Traits:
    found = np.array([*ordered_map(_of_image, files.to_pylist())]).reshape(-1, 4)
    brightness, contrast, detail, colour = found.T
    flaws = {"blank": contrast < FAINTEST, "without colour": colour < FAINTEST}
    return {"brightness": brightness, "contrast": contrast, "fine detail": detail} | flaws


def _of_image(file: bytes) -> tuple[float, ...]:
    with Image.open(io.BytesIO(file)) as image:
        gray = np.asarray(image.convert("L"), np.float32) / 255
        colours = np.asarray(image.convert("RGB").resize((16, 16), Image.Resampling.NEAREST), np.float32) / 255
    detail = abs(np.diff(gray, prepend=gray[:, :1])).mean()
    return gray.mean(), gray.std(), detail, np.ptp(colours, axis=-1).mean()
