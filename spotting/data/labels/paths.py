"""Finds the file that a label names. The name may be a path on the labeller's machine."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from spotting.errors import LabelError

NO_SUCH_IMAGE = "no such image"
AMBIGUOUS = "several images have this name"
_ELSEWHERE = "no such image, though one of that name is in another folder"

type Parts = tuple[str, ...]


def folded(name: str) -> str:
    """The same for names that differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFD", name).casefold()


def parts_of(path: str) -> Parts:
    """Its folders and its name, with either kind of slash."""
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", ".", ".."))


class PathIndex:
    """Relative paths, found by a name that ends with one of them, or that one of them ends with."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._whole: dict[Parts, list[str]] = defaultdict(list)
        for path in paths:
            self._whole[parts_of(folded(path))].append(path)

    @cached_property
    def _by_ending(self) -> dict[Parts, list[str]]:
        endings: dict[Parts, list[str]] = defaultdict(list)
        for parts, paths in self._whole.items():
            for start in range(1, len(parts)):
                endings[parts[start:]] += paths
        return endings

    @cached_property
    def _folders(self) -> set[Parts]:
        return {parts[:end] for parts in self._whole for end in range(1, len(parts))}

    def find(self, name: str, near: str = "") -> str:
        """`near` is the label file's folder, which is searched before the top."""
        wanted, home = parts_of(folded(name)), parts_of(folded(near))
        matches = self._at(wanted, home) or self._ending_with(wanted, home) or self._ending_of(wanted, home)
        if not matches:
            is_elsewhere = wanted[-1:] in self._whole or wanted[-1:] in self._by_ending
            raise LabelError(_ELSEWHERE if is_elsewhere else NO_SUCH_IMAGE)
        if len(matches) > 1:
            matches = [path for path in matches if _ends_alike(path, name)]
        if len(matches) != 1:
            raise LabelError(AMBIGUOUS)
        return matches[0]

    def _at(self, wanted: Parts, home: Parts) -> list[str]:
        return self._whole.get(home + wanted) or self._whole.get(wanted, [])

    def _ending_with(self, wanted: Parts, home: Parts) -> list[str]:
        """For a name that lacks its first folders. A label file that lies among images speaks only for those."""
        paths = self._by_ending.get(wanted, [])
        if home not in self._folders:
            return paths
        return [path for path in paths if parts_of(folded(path))[: len(home)] == home]

    def _ending_of(self, wanted: Parts, home: Parts) -> list[str]:
        """For a name that starts with folders of another machine."""
        for start in range(len(wanted)):
            if paths := self._at(wanted[start:], home):
                return paths
            folder = wanted[start:-1]
            if folder and (folder in self._folders or home + folder in self._folders):
                break  # The folder is here and the file is not.
        return []


def _ends_alike(first: str, second: str) -> bool:
    """Letter for letter, as far back as the shorter path goes."""
    from_the_end = zip(reversed(parts_of(first)), reversed(parts_of(second)), strict=False)
    return all(one == other for one, other in from_the_end)
