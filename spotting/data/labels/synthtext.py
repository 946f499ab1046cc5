"""SynthText: word and character boxes for every image, in one `gt.mat`."""

import posixpath
import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely

from spotting.data.labels import Label
from spotting.data.labels.items import Item, Reject, Source
from spotting.data.labels.polygons import checked_polygon
from spotting.errors import LabelError, SpotError
from spotting.geometry.boxes import RotatedBox
from spotting.io import files

_VALIDATION_SHARE = 0.01


def read(source: Source) -> Iterator[Item | Reject]:
    """The file is parsed once, here. Each item carries only its own boxes."""
    by_path = {image.relative: image for image in source.images}
    for file in source.label_files(r"gt\.mat", "gt.mat"):
        names, texts, word_boxes, char_boxes = _load(file.path)
        folder = "" if source.labels else posixpath.dirname(file.relative)
        for index, cell in enumerate(names):
            name = str(cell[0])
            try:
                image = by_path.get(posixpath.join(folder, name)) or source.find(name, beside=file)
            except LabelError as error:
                yield Reject("image", name, None, str(error))
                continue
            # An entry is a block of padded lines, and not a word.
            text = " ".join(texts[index].ravel().tolist())
            chars = b"" if char_boxes is None else _packed(char_boxes[index])
            labels = partial(parse, image.path, text, _packed(word_boxes[index]), chars)
            yield Item(image, _split(name), labels, file.version)


def _load(location: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    import scipy.io

    fs, path = files.resolve(location)
    try:
        with fs.open(path, "rb") as file:
            stored = scipy.io.loadmat(file)
        return stored["imnames"][0], stored["txt"][0], stored["wordBB"][0], stored.get("charBB", [None])[0]
    except (ValueError, KeyError, IndexError, NotImplementedError, scipy.io.matlab.MatReadError) as error:
        raise SpotError(f"{location}: not SynthText's gt.mat ({error!r})") from error


def _packed(boxes: np.ndarray) -> bytes:
    """From (2, 4, N), or (2, 4) for one box, to the bytes of (N, 4, 2)."""
    return boxes.T.astype(np.float32).tobytes()


def _unpacked(boxes: bytes) -> np.ndarray:
    return np.frombuffer(boxes, np.float32).reshape(-1, 4, 2).astype(float)


def _split(name: str) -> str:
    """There is no official split. Some hundred images share each background, so a background stays on one side."""
    background = posixpath.basename(name).rpartition("_")[0]
    return "val" if zlib.crc32(background.encode()) < _VALIDATION_SHARE * 2**32 else "train"


def parse(image: str, text: str, word_boxes: bytes, char_boxes: bytes) -> Iterator[Label | Reject]:
    words = text.split()
    quads, chars = _unpacked(word_boxes), _unpacked(char_boxes)
    if len(words) != len(quads):
        raise LabelError("the numbers of words and boxes differ")
    ends = np.cumsum([len(word) for word in words])
    has_chars = len(chars) == sum(map(len, words)) and np.isfinite(chars).all()
    for word, quad, end in zip(words, quads, ends, strict=True):
        own = chars[end - len(word) : end] if has_chars else None
        try:
            polygon = checked_polygon(quad) if own is None else _facing(checked_polygon(quad), own)
        except LabelError as error:
            yield Reject("label", image, None, str(error))
            continue
        is_collapsed = own is not None and not shapely.area(shapely.polygons(own)).all()
        yield Label(word, polygon, chars=None if is_collapsed else own)


def _facing(quad: np.ndarray, chars: np.ndarray) -> np.ndarray:
    """The generator may start a word's box at any corner; its characters say which way it reads."""
    start, end = chars[0, [0, 3]].mean(0), chars[-1, [1, 2]].mean(0)  # the middles of the outer edges
    heading = end - start
    turns = [np.roll(quad, -corner, axis=0) for corner in range(4)]
    wanted = np.arctan2(-heading[1], heading[0])
    return max(turns, key=lambda turn: np.cos(np.radians(RotatedBox.around(turn).angle) - wanted))
