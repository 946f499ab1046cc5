"""Files to RGB arrays (height, width, 3), as a viewer shows them, and back."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from spotting.errors import ImageError
from spotting.io import files

MAX_PIXELS = 256_000_000
MAX_BYTES = 512 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")

# Pillow's own limit would refuse a 200-megapixel phone photograph.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def fetch(location: str, size: int | None = None) -> bytes:
    """An image file's bytes. Only faults of the file itself are an ImageError; those of a remote store are not."""
    try:
        if (files.describe(location).size if size is None else size) > MAX_BYTES:
            raise ImageError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")
        return files.read_bytes(location)
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            raise ImageError("no such file") from error
        if files.is_local(location):
            raise ImageError(error.strerror or str(error)) from error
        raise


def _formats(content: bytes) -> tuple[str, ...]:
    """The HEIF plug-in is a large library, so only a file that may need it loads it."""
    if content[4:8] != b"ftyp":
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF", *_FORMATS)


@contextmanager
def decoding() -> Iterator[None]:
    """Turns whatever a decoder raises into an ImageError."""
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # Decoders raise every kind of exception on damaged data.
        raise ImageError(f"damaged image: {error}") from error


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    if not content:
        raise ImageError("the file is empty")
    with decoding(), Image.open(io.BytesIO(content), formats=_formats(content)) as picture:
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # The further frames of a camera's MPO file are previews and depth maps.
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise ImageError(f"a {picture.format} file of several pages or frames; save each as its own image")
        yield picture


def decode(content: bytes, *, as_stored: bool = False) -> np.ndarray:
    """Decode by content. `as_stored` leaves the EXIF orientation unapplied, as benchmark labels need."""
    with _opened(content) as picture:
        if not as_stored:
            ImageOps.exif_transpose(picture, in_place=True)
        return to_rgb(picture)


def is_plain_jpeg(content: bytes) -> bool:
    """Whether any JPEG decoder shows it as `decode` would: upright, in colour or grey, and not cut short."""
    if not (content.startswith(b"\xff\xd8") and content.endswith(b"\xff\xd9")):
        return False
    with _opened(content) as picture:
        return picture.mode in ("RGB", "L") and picture.getexif().get(ExifTags.Base.Orientation, 1) == 1


def checked_size(content: bytes) -> tuple[int, int]:
    """The stored width and height of a file that decodes to its end."""
    with _opened(content) as picture:
        size = picture.size
        picture.draft(None, (1, 1))
        picture.load()
        return size


def viewed_to_stored(content: bytes) -> np.ndarray:
    """The 3 x 3 matrix from the picture that a viewer shows to its stored pixels."""
    with _opened(content) as picture:
        orientation, (width, height) = picture.getexif().get(ExifTags.Base.Orientation, 1), picture.size
    matrix = np.eye(3)[[1, 0, 2] if orientation in (5, 6, 7, 8) else [0, 1, 2]]
    if orientation in (2, 3, 7, 8):
        matrix[0] = (0, 0, width) - matrix[0]
    if orientation in (3, 4, 6, 7):
        matrix[1] = (0, 0, height) - matrix[1]
    return matrix


def to_rgb(picture: Image.Image) -> np.ndarray:
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0)
        values -= values.min(initial=0)
        picture = Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    elif picture.has_transparency_data:
        picture = _flatten(picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _flatten(picture: Image.Image) -> Image.Image:
    """Lay a transparent picture on black or white, whichever shows its content."""
    counts = picture.convert("L").histogram(picture.getchannel("A"))
    is_light = np.dot(counts, np.arange(256)) > 160 * sum(counts)
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if is_light else "white"), picture)


def encode(image: np.ndarray, format: str = "JPEG", quality: int = 92) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, format, quality=quality)
    return buffer.getvalue()
