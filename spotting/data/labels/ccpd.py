"""CCPD 2019 and 2020: one licence plate to an image, labelled in the file's name."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import SPLITS, Item, Reject, Source, numbered_lines, split_named
from spotting.data.labels.paths import Parts, folded, parts_of
from spotting.data.labels.polygons import checked_polygon
from spotting.errors import LabelError

PROVINCES = "皖沪津渝冀晋蒙辽吉黑苏浙京闽赣鲁豫鄂湘粤桂琼川贵云藏陕甘青宁新警学O"
LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZO"
SYMBOLS = "ABCDEFGHJKLMNPQRSTUVWXYZ0123456789O"
_NO_PLATE = "ccpd_np"
_TRAINED_ON = ("ccpd_base", "ccpd_green", _NO_PLATE, None)


def read(source: Source) -> Iterator[Item | Reject]:
    """The split lists decide; then a folder's name; then the subset, as only base and green plates are for training."""
    listed: dict[Parts, str] = {}
    for entry in source.label_files(r"[^/]*\.txt", "split lists") if source.labels else source.entries:
        name = posixpath.basename(entry.relative).lower()
        if name in ("train.txt", "val.txt", "test.txt") or re.fullmatch(r"ccpd_\w+\.txt", name):
            listed |= {_key(line): split_named(name) or "test" for _, line in numbered_lines(entry.path)}
    for image in source.images:
        subset = subset_of(image.path)
        folder, name = image.path.split("/")[-2:]
        by_subset = "train" if subset in _TRAINED_ON else "test"
        split = listed.get(_key(image.path)) or (folder if folder in SPLITS else by_subset)
        yield Item(image, split, list if subset == _NO_PLATE else partial(parse, name), None)


def _key(path: str) -> Parts:
    """Folder and name, since the test subsets share names."""
    return parts_of(folded(path))[-2:]


def subset_of(path: str) -> str | None:
    return next((part for part in path.split("/")[-2::-1] if re.fullmatch(r"ccpd_[a-z]+", part)), None)


def parse(name: str) -> list[Label]:
    """Only the corners and the characters are used: the other fields follow no one convention."""
    try:
        _, _, _, corners, characters, _, _ = posixpath.splitext(name)[0].split("-")
        points = np.array([corner.split("&") for corner in corners.split("_")], np.float64)
        province, letter, *rest = map(int, characters.split("_"))
        text = PROVINCES[province] + LETTERS[letter] + "".join(SYMBOLS[index] for index in rest)
        # The corners start at the bottom right, and O stands for no character.
        return [Label(text.replace("O", ""), checked_polygon(points[[2, 3, 0, 1]]))]
    except (ValueError, IndexError) as error:
        raise LabelError("the name is not a CCPD label") from error
