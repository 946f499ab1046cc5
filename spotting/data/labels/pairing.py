"""Gives each image its own label file, in datasets that have one for each. No label file serves two images."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache

from spotting.data.labels.items import split_named
from spotting.data.labels.paths import folded, parts_of
from spotting.io import files

type _Key = Callable[[str], Hashable]


def pair(images: list[str], labels: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """From relative paths: the label file of each image that has one, and the reason for each that has none.

    The surest evidence goes first: the same folder before a like one, and there the same name before a like one.
    """
    pairs: dict[str, str] = {}
    reasons: dict[str, str] = {}
    label_stems = set(map(_loose_stem, labels))
    waiting = [image for image in images if _loose_stem(image) in label_stems]
    spare = list(labels)
    for image_place, label_place in _places(waiting, labels):
        for name in (_name, _stem, _loose_stem):
            if not waiting:
                break
            claimants, offers = _grouped(waiting, image_place, name), _grouped(spare, label_place, name)
            used = set()
            for key in claimants.keys() & offers.keys():
                own_images, own_labels = claimants[key], offers[key]
                if len(own_images) == len(own_labels) == 1:
                    if not _splits_differ(own_images[0], own_labels[0]):
                        pairs[own_images[0]] = own_labels[0]
                        used.update(own_labels)
                elif name is _loose_stem:
                    reason = "several label files" if len(own_labels) > 1 else "several images fit its label file"
                    reasons |= dict.fromkeys(own_images, reason)
                    used.update(own_labels)
            waiting = [image for image in waiting if image not in pairs and image not in reasons]
            spare = [label for label in spare if label not in used]
    reasons |= dict.fromkeys(waiting, "the label file of its name is for another image")
    return pairs, {image: reasons.get(image, "no label file") for image in images if image not in pairs}


def _places(images: list[str], labels: list[str]) -> list[tuple[_Key, _Key]]:
    """Ever looser keys of an image's folder and of a label file's, which are equal where the two may be a pair."""
    in_both_trees = _folder_names(images) & _folder_names(labels)

    @cache
    def common(folder: str) -> Hashable:
        """`images/a` and `labels/a` have `a` in common."""
        return tuple(name for name in parts_of(folded(folder)) if name in in_both_trees)

    @cache
    def common_with_split(folder: str) -> Hashable:
        return common(folder), split_named(folder)

    def anywhere(folder: str) -> Hashable:
        """Fits the label files whose folders say nothing of where their images are."""
        return ()

    return [(str, str), (common_with_split, common_with_split), (common, common), (anywhere, common)]


def _folder_names(paths: list[str]) -> set[str]:
    return {name for folder in set(map(posixpath.dirname, paths)) for name in parts_of(folded(folder))}


def _grouped(paths: Iterable[str], place: _Key, name: _Key) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for path in paths:
        groups[place(posixpath.dirname(path)), name(path)].append(path)
    return groups


def _splits_differ(image: str, label: str) -> bool:
    """Benchmarks number their training and test images alike."""
    return {split_named(posixpath.dirname(path)) for path in (image, label)} == {"train", "test"}


def _name(path: str) -> str:
    """`a.jpg`, for the image of that name and for `gt_a.jpg.txt`."""
    name = posixpath.basename(path)
    if files.is_image(name):
        return name
    return re.sub(r"^(poly_)?gt_", "", posixpath.splitext(name)[0], flags=re.IGNORECASE)


def _stem(path: str) -> str:
    name = _name(path)
    return name.rpartition(".")[0] if files.extension(name) in files.IMAGE_EXTENSIONS else name


def _loose_stem(path: str) -> str:
    """CTW1500 labels 1001.jpg in 0001001.txt."""
    stem = folded(_stem(path)).removeprefix("gt_")
    return stem.lstrip("0") if stem.isdecimal() else stem
