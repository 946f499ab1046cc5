"""Corrects readings to the nearest listed word. Benchmarks leave the rule to each method, so the rule is named."""

import posixpath
import tempfile
import unicodedata
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from spotting.data.labels.items import Source, numbered_lines
from spotting.data.labels.paths import folded
from spotting.errors import SpotError
from spotting.io import archives, containers, files

KINDS = ("none", "strong", "weak", "generic", "full")
_MAX_EDITS = 1
_BLOCK = 256  # readings compared with the whole list at once

type Words = list[dict[str, Any]]


@dataclass(frozen=True)
class Lexicon:
    """`words` serve every image; a strong lexicon has a list for each image, by its file name without the ending."""

    kind: str = "none"
    words: tuple[str, ...] = ()
    by_image: dict[str, tuple[str, ...]] = field(default_factory=dict)
    mango_rule: bool = False

    def __str__(self) -> str:
        if self.kind == "none":
            return "no lexicon"
        if self.mango_rule:
            rule = "nearest word, but for short words and numbers"
        else:
            rule = "nearest word" if self.kind == "generic" else "nearest word within one edit, else dropped"
        return f"{self.kind} lexicon ({rule})"

    def applied(self, images: dict[str, Words]) -> dict[str, Words]:
        """For several images by id, since a long list is searched far faster for many readings at once."""
        if self.kind == "none":
            return images
        if self.kind != "strong":
            return self._corrected(images, self.words)
        return {id: self._corrected({id: words}, self._own_list(id))[id] for id, words in images.items()}

    def _own_list(self, id: str) -> tuple[str, ...]:
        if (listed := self.by_image.get(_stem(id))) is None:
            raise SpotError(f"the strong lexicon has no voc_{_stem(id)}.txt, for {id}; give this split's with --words")
        return listed

    def _corrected(self, images: dict[str, Words], listed: tuple[str, ...]) -> dict[str, Words]:
        readings = sorted({word["text"].upper() for words in images.values() for word in words}) if listed else []
        chosen = {}
        for block in batched(readings, _BLOCK):
            distances = process.cdist(block, listed, scorer=Levenshtein.distance)  # (readings, listed words)
            for reading, edits in zip(block, distances, strict=True):
                if self.mango_rule and (len(reading) < 3 or any(map(str.isdigit, reading))):
                    chosen[reading] = reading
                elif self.mango_rule or self.kind == "generic" or edits.min() <= _MAX_EDITS:
                    chosen[reading] = listed[edits.argmin()]
        return {
            id: [word | {"text": chosen[text]} for word in words if (text := word["text"].upper()) in chosen]
            for id, words in images.items()
        }


def read_list(location: str) -> tuple[str, ...]:
    """A word on each line. The generic vocabulary opens with comments."""
    lines = (line for _, line in numbered_lines(location) if not line.startswith("#"))
    return tuple(unicodedata.normalize("NFC", line).upper() for line in lines)


def read_lists(location: str) -> dict[str, tuple[str, ...]]:
    """From a folder or archive of `voc_NAME.txt`."""
    with tempfile.TemporaryDirectory() as staging:
        folder = archives.unpacked(location, staging) if containers.is_archive(location) else location
        lists = (entry.path for entry in Source(folder).entries if files.extension(entry.path) == "txt")
        return {_stem(path).removeprefix("voc_"): read_list(path) for path in lists}


def _stem(path: str) -> str:
    return folded(posixpath.splitext(posixpath.basename(path))[0])
