"""From an image file of any format to the encoded image that a record holds."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import google_crc32c
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin
from pillow_heif import register_heif_opener

from tpuline.job.data import Data
from tpuline.job.documents.manifest import JPEG_QUALITY, Shape

MAX_PIXELS = 64_000_000
MAX_BYTES = 128 * 2**20
MAX_USUAL_SIDE = 512
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF", "HEIF")
SIDEWAYS = (5, 6, 7, 8)
SIGNED, GDAL_NO_DATA = 2, 42113
NO_DATA, NO_DATA_MARKS = 1e30, (-9999, -32768, -99999)
FAINT = 0.25
"""Numbers that fill less of a usual scale get one of their own."""

Levels = tuple[float, float]

# Pillow warns of sizes that are refused here by name, and of damaged metadata that does no harm.
warnings.filterwarnings("ignore", module=r"PIL\.")
register_heif_opener()


class BadImage(Exception):
    """The message is the reason, to follow the file's name."""


class Normalised(NamedTuple):
    content: bytes
    had: Shape
    pixels: int
    """Their checksum."""
    span: Levels | None = None
    """The lowest and highest of the numbers that it had, if they were floats or signed."""


def normalised(content: bytes, shape: Shape, levels: Levels | None = None) -> Normalised:
    """The image upright, opaque, in 8 bits and of this shape. `levels` is the dataset's scale.

    A JPEG stays a JPEG. All else becomes a PNG, which loses nothing more.
    """
    size, mode = (shape[1], shape[0]), "L" if shape[2] == 1 else "RGB"
    with _opened(content) as image:
        found, orientation = _shape(image), _orientation(image)
        lossy = image.format in ("JPEG", "MPO")
        if image.format in ("JPEG", "PNG") and not _needs_viewing(image) and (image.size, image.mode) == (size, mode):
            return Normalised(content, found, _checksum(image))
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, for a part of the work.
        image.draft(mode, size[::-1] if orientation in SIDEWAYS else size)
        ImageOps.exif_transpose(image, in_place=True)
        gray, span = _in_eight_bits(image, levels)
        resized = _opaque(gray, mode).resize(size, Image.Resampling.BILINEAR)
        pixels = _checksum(resized if gray is image else image)
    return Normalised(encoded(resized, lossy), found, pixels, span)


def levels_for(low: float, high: float) -> Levels:
    """The scale for such numbers: 0 to 1 or to 255 where they fill it, and else their own, from 0 if that is near."""
    if low >= 0 and (FAINT <= high - low <= high <= 1 or FAINT * 255 <= high - low <= high <= 255 or high == 0):
        return 0, 1 if high <= 1 else 255
    if high - low > FAINT * max(-low, high) or low == high:
        low, high = min(0, low), max(0, high)
    step = 10.0 ** (math.floor(math.log10(high - low)) - 1)
    return math.floor(low / step) * step, math.ceil(high / step) * step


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


def needs_viewing(content: bytes) -> bool:
    """Whether it must be turned upright, or laid on white."""
    with _opened(content) as image:
        return _needs_viewing(image)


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
        if content[:4] in (b"II*\0", b"MM\0*"):
            raise BadImage(
                "it is a TIFF of a kind that cannot be read: floats must be 32-bit, in one channel"
            ) from None
        raise BadImage(f"it is not a {', '.join(FORMATS[:-1])} or HEIC image") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders answer damage with errors of many types.
        raise BadImage(f"it is damaged ({error})") from None


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _needs_viewing(image: Image.Image) -> bool:
    return _orientation(image) != 1 or image.has_transparency_data


def _shape(image: Image.Image) -> Shape:
    height, width = image.size if _orientation(image) in SIDEWAYS else image.size[::-1]
    return height, width, 1 if image.mode != "P" and Image.getmodebase(image.mode) == "L" else 3


def _checksum(image: Image.Image) -> int:
    """In 64 bits: that of all its pixels, and that of the first half."""
    pixels = image.tobytes()
    return google_crc32c.value(pixels) << 32 | google_crc32c.value(pixels[: len(pixels) // 2])


def _in_eight_bits(image: Image.Image, levels: Levels | None) -> tuple[Image.Image, Levels | None]:
    """Pillow's own conversion clips deep gray to white, and takes no notice of a TIFF's sign."""
    tags = getattr(image, "tag_v2", {})
    signed = tags.get(TiffImagePlugin.SAMPLEFORMAT) == (SIGNED,)
    if not image.mode.startswith(("I", "F")) and not (signed and image.mode == "L"):
        return image, None
    numbers, span = np.asarray(image), None
    if image.mode == "F" or (tags and not image.mode.startswith("I;16")):
        if image.mode != "F":
            numbers = numbers.view(f"{'i' if signed else 'u'}{numbers.itemsize}")
        known = (abs(numbers) < NO_DATA) & ~np.isin(numbers, [*NO_DATA_MARKS, float(tags.get(GDAL_NO_DATA, "nan"))])
        span = (float(numbers[known].min()), float(numbers[known].max())) if known.any() else (0, 0)
        low, high = levels or levels_for(*span)
        scaled = (np.where(known, numbers, low).astype(np.float64) - low) * (255 / (high - low))
    else:
        scaled = np.where(numbers == image.info.get("transparency"), 255, numbers * np.float32(255 / 65535))
    return Image.fromarray(np.rint(scaled.clip(0, 255)).astype(np.uint8)), span


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    """On white."""
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == mode else image.convert(mode)
