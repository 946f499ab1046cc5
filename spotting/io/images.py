"""Files to RGB arrays (height, width, 3), as a viewer shows them, and back."""

import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from spotting.errors import ImageError, SpotError
from spotting.io import files, pixels

MAX_PIXELS = 256_000_000
MAX_BYTES = 512 * 2**20
MAX_DECODING_BYTES = 2_050_000_000
MAX_PAGES = 20_000

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")
# Peak bytes for each pixel. Most decoders need Pillow's four and a turned copy; these keep buffers of their own too.
_PLAIN_COST, _PROGRESSIVE_COST, _DEEP_COLOUR_COST = 8, 12, 16
_FORMAT_COSTS = {"HEIF": 10, "AVIF": 16, "WEBP": 16, "JPEG2000": 24}
_WITHIN_PILLOWS_LIMITS = 40_000_000

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_DATA_LOST = ("premature end", "instead of rst", "bad huffman code")  # libjpeg warns of these, and fills in grey
_PADDING = bytes(256)
_TIFF_THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType

# From the picture that a viewer shows to the stored one, for each EXIF orientation.
_TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_SIDEWAYS = (5, 6, 7, 8)


class _PillowLimit:
    """Pillow's limit is global, and refuses a 200-megapixel photograph. Ours stands in only while Pillow checks."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._usual


_our_limit = _PillowLimit()


def require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ImageError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")


@contextmanager
def fetching(location: str) -> Iterator[None]:
    """Only faults of the file itself become an ImageError; those of a remote store do not."""
    try:
        yield
    except FileNotFoundError as error:
        raise ImageError("no such file") from error
    except OSError as error:
        if files.is_local(location):
            raise ImageError(error.strerror or str(error)) from error
        raise


def fetch(location: str, size: int | None = None) -> bytes:
    """An image file's bytes."""
    with fetching(location):
        require_size(files.describe(location).size if size is None else size)
        return files.read_bytes(location)


@contextmanager
def decoding(what: str = "image") -> Iterator[None]:
    """Turns whatever a decoder raises into an ImageError."""
    try:
        yield
    except SpotError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # Decoders raise every kind of exception on damaged data.
        raise ImageError(f"damaged {what}: {error}") from error


def open_picture(file: IO[bytes]) -> ImageFile.ImageFile:
    """Reads the header alone. An animation is at its first frame, and a HEIF file at its primary image."""
    head = file.read(12)
    file.seek(0)
    if not head:
        raise ImageError("the file is empty")
    # The HEIF plug-in is a large library, so only a file that may need it loads it.
    if head[4:8] == b"ftyp" and head[8:] not in (b"avif", b"avis"):
        from pillow_heif import HeifImageFile

        with suppress(SyntaxError):
            return HeifImageFile(file)
    with _our_limit:
        return Image.open(file, formats=_FORMATS)


def tiff_pages(picture: Image.Image) -> list[int]:
    """The frames that are pages, not thumbnails or masks. A damaged frame is a page, to fail alone."""
    frames: list[int] = []
    for frame in range(MAX_PAGES + 1):
        try:
            seek(picture, frame)
        except EOFError:
            return frames or [0]
        except SpotError:
            raise
        except Exception:
            frames.append(frame)
        else:
            if not picture.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_THUMBNAIL_OR_MASK:  # type: ignore[attr-defined]
                frames.append(frame)
    raise ImageError(f"the file is over the limit of {MAX_PAGES:,} pages")


def seek(picture: Image.Image, frame: int) -> None:
    with _our_limit:
        picture.seek(frame)


def several_pages(count: int) -> ImageError:
    return ImageError(f"the file has {count:,} pages; choose one")


@contextmanager
def _opened(content: bytes) -> Iterator[ImageFile.ImageFile]:
    """A file of one picture, within the limits."""
    with decoding(), open_picture(io.BytesIO(content)) as picture:
        if picture.format == "TIFF":
            if len(frames := tiff_pages(picture)) > 1:
                raise several_pages(len(frames))
            seek(picture, frames[0])
        peak_bytes(picture)
        yield picture


def peak_bytes(picture: ImageFile.ImageFile) -> int:
    """The most memory that decoding takes. A picture over the limits is refused."""
    cost = _FORMAT_COSTS.get(picture.format or "", _PLAIN_COST)
    if picture.info.get("progressive"):
        cost = _PROGRESSIVE_COST
    if _low_byte_mode(picture):
        cost = _DEEP_COLOUR_COST
    if (count := picture.width * picture.height) > (most := min(MAX_DECODING_BYTES // cost, MAX_PIXELS)):
        raise ImageError(f"the image is over the limit of {most // 10**6} megapixels")
    return count * cost


def decoding_bytes(content: bytes) -> int:
    """The most memory that `decode` takes, from the header alone."""
    with _opened(content) as picture:
        return peak_bytes(picture)


def decode(content: bytes, *, as_stored: bool = False) -> np.ndarray:
    """Decode by content. `as_stored` leaves the EXIF orientation unapplied, as benchmark labels need."""
    if is_plain_jpeg(content):
        # The same pixels as Pillow's, without its copies. Anything amiss is left to Pillow to read or explain.
        with suppress(ValueError):
            return simplejpeg.decode_jpeg(content, strict=True)
    # Labelled images were checked as they were prepared.
    if not (as_stored and content.endswith(_JPEG_END)):
        content = whole_jpeg(content)
    with _opened(content) as picture:
        return to_array(picture, lambda: open_picture(io.BytesIO(content)), as_stored)


def to_array(picture: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile], as_stored: bool) -> np.ndarray:
    """Decode the current frame. Pillow keeps 8 bits of a colour, so a dim 16-bit one is opened again for the rest."""
    low_byte_mode, frame = _low_byte_mode(picture), picture.tell()
    oriented = _oriented(picture, as_stored)
    if not (low_byte_mode and pixels.is_dim(oriented)):
        return pixels.to_rgb(oriented)
    with reopen() as again:
        seek(again, frame)
        again.tile = [tile._replace(args=_with_raw_mode(tile.args, low_byte_mode)) for tile in again.tile]
        low_bytes = _oriented(again, as_stored)
        if low_byte_mode == "RGBA":
            low_bytes = low_bytes.getchannel("G").convert("RGB")
        return pixels.to_rgb(pixels.from_byte_planes(oriented, low_bytes))


def _low_byte_mode(picture: ImageFile.ImageFile) -> str | None:
    """For 16-bit colour, the raw mode of the other byte order, which makes Pillow keep each sample's low byte."""
    if picture.format not in ("PNG", "TIFF") or picture.mode not in ("RGB", "RGBA") or not picture.tile:
        return None
    arguments = picture.tile[0].args
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    if raw_mode == "LA;16B":
        return "RGBA"  # its four bytes as they lie, of which the second is wanted
    bands, is_deep, order = raw_mode.partition(";16")
    if not is_deep or bands not in ("RGB", "RGBA", "RGBX"):
        return None
    is_big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    return f"{bands};16{'L' if is_big_endian else 'B'}"


def _with_raw_mode(arguments: object, raw_mode: str) -> tuple[object, ...] | str:
    return (raw_mode, *arguments[1:]) if isinstance(arguments, tuple) else raw_mode


def _oriented(picture: Image.Image, as_stored: bool) -> Image.Image:
    with _limit_for(picture):
        # Pillow turns a TIFF as it loads it, and forgets by how much.
        undo = _TO_STORED.get(_orientation(picture)) if as_stored and picture.format == "TIFF" else None
        picture.load()
    if not as_stored:
        ImageOps.exif_transpose(picture, in_place=True)
    return picture if undo is None else picture.transpose(undo)


def _limit_for(picture: Image.Image) -> _PillowLimit | nullcontext[None]:
    return _our_limit if picture.width * picture.height > _WITHIN_PILLOWS_LIMITS else nullcontext()


def _orientation(picture: Image.Image) -> int:
    """Always 1 for HEIF, whose turn is a step of decoding."""
    return picture.getexif().get(ExifTags.Base.Orientation, 1)


def is_plain_jpeg(content: bytes) -> bool:
    """Whether it is upright, in colour or grey, and has its end marker. Its data may still be cut."""
    if not (content.startswith(_JPEG_START) and content.endswith(_JPEG_END)):
        return False
    with _opened(content) as picture:
        return picture.mode in ("RGB", "L") and _orientation(picture) == 1


def whole_jpeg(content: bytes) -> bytes:
    """Refuses a JPEG that lacks data, and mends one that lacks only its end marker. Other files pass."""
    if not content.startswith(_JPEG_START):
        return content
    if not content.endswith(_JPEG_END):
        # Zeros would decode as data, but are what a download that stopped leaves.
        content = (content.rstrip(b"\0") if content.endswith(_PADDING) else content) + _JPEG_END
    with _opened(content) as picture:
        colours = "CMYK" if picture.mode == "CMYK" else "GRAY"
    try:
        simplejpeg.decode_jpeg(content, colours, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if any(warning in str(error).lower() for warning in _JPEG_DATA_LOST):
            raise ImageError(f"damaged image: {error}") from error
    return content


def _stored_size(picture: Image.Image) -> tuple[int, int]:
    """Before loading. Pillow gives a TIFF's size as it is viewed."""
    is_swapped = picture.format == "TIFF" and _orientation(picture) in _SIDEWAYS
    return (picture.height, picture.width) if is_swapped else picture.size


def checked_size(content: bytes) -> tuple[int, int]:
    """The stored width and height of a file that decodes to its end."""
    with _opened(whole_jpeg(content)) as picture, _limit_for(picture):
        size = _stored_size(picture)
        if picture.format != "HEIF":  # whose draft is a thumbnail
            picture.draft(None, (1, 1))
        picture.load()
        return size


def viewed_to_stored(content: bytes) -> np.ndarray:
    """The 3 x 3 matrix from the picture that a viewer shows to its stored pixels."""
    with _opened(content) as picture:
        (width, height), orientation = _stored_size(picture), _orientation(picture)
    matrix = np.eye(3)[[1, 0, 2] if orientation in _SIDEWAYS else [0, 1, 2]]
    if orientation in (2, 3, 7, 8):
        matrix[0] = (0, 0, width) - matrix[0]
    if orientation in (3, 4, 6, 7):
        matrix[1] = (0, 0, height) - matrix[1]
    return matrix


def encode(image: np.ndarray, format: str = "JPEG", quality: int = 92) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, format, quality=quality)
    return buffer.getvalue()
