"""What a Spotter takes as an image, the memory that decoding may take, and how a result finds its image again."""

import io
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from PIL import Image, ImageOps

from spotting.errors import ImageError
from spotting.io import containers, files, images, pages
from spotting.io.containers import ImageRef
from spotting.io.pixels import to_rgb
from spotting.io.threads import Budget

type Named = str | os.PathLike[str] | files.Entry | ImageRef
type Source = Named | pages.Page | bytes | bytearray | memoryview | np.ndarray | Image.Image

# For the whole process. With the models, the two stay under 3 GB.
_files_in_memory, _pixels_in_memory = Budget(images.MAX_BYTES), Budget(images.MAX_DECODING_BYTES)
_IN_MEMORY_COST = 4  # bytes that reading adds for each pixel of an image that is decoded already

_KEPT_BYTES, _KEPT_IMAGES = 64 * 2**20, 64
_kept: dict[str, tuple[Source, int]] = {}
_keeping = threading.Lock()


def reference(source: Source) -> ImageRef | None:
    """None for an image with no path."""
    if isinstance(source, ImageRef):
        return source
    if isinstance(source, files.Entry):
        return ImageRef(source)
    return containers.locate(os.fspath(source)) if isinstance(source, str | os.PathLike) else None


def expand(source: Source) -> Iterable[Source]:
    """A path's pages or members, or else the source itself."""
    if not isinstance(source, str | os.PathLike | files.Entry):
        return [source]
    # A plain remote path is left to the threads that read, which ask the store about many at once.
    if isinstance(source, str) and "#" not in source and not _is_worth_a_look(source):
        return [source]
    return images_at(source if isinstance(source, files.Entry) else os.fspath(source))


def images_at(named: str | files.Entry, skip: containers.Skip = lambda _: None) -> Iterable[ImageRef]:
    ref = containers.locate(named) if isinstance(named, str) else ImageRef(named)
    if ref.version is None or ref.page is not None or not _is_worth_a_look(ref.file.path):
        return [ref]
    return containers.expand(ref.file, skip) if ref.member is None else containers.pages_of(ref)


def _is_worth_a_look(path: str) -> bool:
    """Whether to open a file early, to see if it holds several images."""
    return files.is_local(path) or containers.is_container(path) or not files.extension(path)


def held_bytes(source: Source) -> int:
    """The memory that a source takes while it waits to be read."""
    content = source.content if isinstance(source, ImageRef | pages.Page) else source
    if isinstance(content, Image.Image):
        return 4 * content.width * content.height
    return content.nbytes if isinstance(content, np.ndarray) else len(content) if isinstance(content, bytes) else 0


@contextmanager
def loaded(source: Source) -> Iterator[bytes | np.ndarray]:
    """An ordinary image file's bytes, or else RGB pixels, once there is memory to decode and read them."""
    ref = reference(source)
    is_fetched_here = ref is not None and ref.content is None and ref.page is None
    with _files_in_memory.reserved(ref.file.size if ref and is_fetched_here and ref.member is None else 0):
        cost, load = _prepared(ref or source)
        with _pixels_in_memory.reserved(cost):
            yield load()


def decoding_bytes(source: Source) -> int:
    """The most memory that decoding takes, from headers alone."""
    return _prepared(reference(source) or source)[0]


def pixels(source: Source) -> np.ndarray:
    """RGB (height, width, 3), as a viewer shows it."""
    image = _prepared(reference(source) or source)[1]()
    return images.decode(image) if isinstance(image, bytes) else image


def encoded(source: Source) -> bytes:
    """An ordinary image file. A page comes as PNG."""
    image = _prepared(reference(source) or source)[1]()
    return image if isinstance(image, bytes) else images.encode(image, "PNG")


def _prepared(source: Source) -> tuple[int, Callable[[], bytes | np.ndarray]]:
    """The memory that a source will take, and what loads it."""
    match source:
        case ImageRef(content=np.ndarray() as array):
            return _prepared(array)
        case ImageRef(file, member=None, page=int(number), content=None, error=None) if file.version is not None:
            return _page_of(pages.open_document(file), number)
        case ImageRef(page=page):
            content = containers.content_of(source)
            return _prepared(content if page is None else pages.Page(content, page))
        case pages.Page(content, number) if pages.is_document(content):
            return _page_of(pages.Document(io.BytesIO(content)), number)
        case pages.Page(content, number):
            pages.require_page(number, 1)
            return _prepared(content)
        case bytes() if pages.is_pdf(source):
            if (document := pages.Document(io.BytesIO(source))).count > 1:
                raise images.several_pages(document.count)
            return _page_of(document, 1)
        case bytes():
            return images.decoding_bytes(source), lambda: source
        case bytearray() | memoryview():
            return _prepared(bytes(source))
        case np.ndarray(dtype=dtype, shape=shape):
            if dtype != np.uint8 or not source.size or source.ndim < 2 or shape[2:] not in ((), (3,), (4,)):
                raise ImageError(f"expected uint8 of shape (height, width[, 3 or 4]), not {dtype} {shape}")
            cost = _IN_MEMORY_COST * shape[0] * shape[1]
            return cost, lambda: source if shape[2:] == (3,) else to_rgb(Image.fromarray(source))
        case Image.Image():
            return 3 * _IN_MEMORY_COST * source.width * source.height, partial(_upright_rgb, source)
    raise TypeError(f"cannot read a {type(source).__name__}; give a path, bytes, an array or a PIL image")


def _page_of(document: pages.Document, number: int) -> tuple[int, Callable[[], np.ndarray]]:
    return document.peak_bytes(number), partial(document.decode, number)


def _upright_rgb(picture: Image.Image) -> np.ndarray:
    with images.decoding():
        return to_rgb(ImageOps.exif_transpose(picture))


def keep(source: bytes | np.ndarray) -> str:
    """Holds the latest few images that have no path, so that results can draw them and yet stay small."""
    with _keeping:
        _kept[token := uuid.uuid4().hex] = source, held_bytes(source)
        while len(_kept) > _KEPT_IMAGES or (len(_kept) > 1 and sum(size for _, size in _kept.values()) > _KEPT_BYTES):
            del _kept[next(iter(_kept))]
    return token


def kept(token: str | None) -> Source | None:
    return _kept.get(token or "", (None, 0))[0]
