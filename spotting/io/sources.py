"""What a Spotter takes as an image, and how a result finds its image again."""

import os
import threading
import uuid

import numpy as np
from PIL import Image, ImageOps

from spotting.errors import ImageError
from spotting.io import files, images

type Source = str | os.PathLike[str] | files.Entry | bytes | bytearray | memoryview | np.ndarray | Image.Image

_KEPT_BYTES, _KEPT_IMAGES = 64 * 2**20, 64
_kept: dict[str, tuple[Source, int]] = {}
_keeping = threading.Lock()


def pixels(source: Source) -> np.ndarray:
    """RGB (height, width, 3), as a viewer shows it."""
    if isinstance(source, str | os.PathLike | files.Entry):
        source = images.fetch(source.path if isinstance(source, files.Entry) else os.fspath(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return images.decode(bytes(source))
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or not source.size or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)):
            raise ImageError(f"expected uint8 of shape (height, width[, 3 or 4]), not {source.dtype} {source.shape}")
        return source if source.shape[2:] == (3,) else images.to_rgb(Image.fromarray(source))
    if isinstance(source, Image.Image):
        with images.decoding():
            return images.to_rgb(ImageOps.exif_transpose(source))
    raise TypeError(f"cannot read a {type(source).__name__}; give a path, bytes, an array or a PIL image")


def keep(source: bytes | np.ndarray) -> str:
    """Holds the latest few images that have no path, so that results can draw them and yet stay small."""
    with _keeping:
        _kept[token := uuid.uuid4().hex] = source, len(source) if isinstance(source, bytes) else source.nbytes
        while len(_kept) > _KEPT_IMAGES or (len(_kept) > 1 and sum(size for _, size in _kept.values()) > _KEPT_BYTES):
            del _kept[next(iter(_kept))]
    return token


def kept(token: str | None) -> Source | None:
    return _kept.get(token or "", (None, 0))[0]
