"""A lake that a results folder knows under another name: through a link, or from before it was moved."""

import os
import posixpath
import shlex
from collections.abc import Iterator
from contextlib import suppress

from spotting.errors import SpotError
from spotting.io import containers, files
from spotting_pipelines.scoring import image_tables

_MOST_COMPARED, _MOST_SOUGHT = 1000, 16

type Examples = dict[str, str | None]
"""Paths of existing rows, with their versions."""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def real_path(path: str) -> str:
    return files.absolute(os.path.realpath(path))


def rebased(path: str, old: str, new: str) -> str:
    rest = path.removeprefix(old).lstrip("/")
    return files.join(new, rest) if rest else new


def _files_of(examples: Examples) -> Examples:
    return {image_tables.table_of(containers.split(path)[0]): version for path, version in examples.items()}


def _outside(root: str, examples: Examples, most: int) -> list[tuple[str, str | None]]:
    """An even spread of the files that are not under `root`."""
    outside = sorted(example for example in _files_of(examples).items() if not is_within(example[0], root))
    return outside[:: len(outside) // most + 1]


def _ancestors(path: str) -> Iterator[str]:
    """From the path itself upwards."""
    yield path
    while (above := files.parent(path)) != path and not above.endswith("://"):
        yield (path := above)


def _local_ancestors(root: str, examples: Examples) -> list[str]:
    """Of the files outside a local `root`, shortest first."""
    paths = [path for path, _ in _outside(root, examples, _MOST_COMPARED) if files.is_local(path)]
    return sorted({one for path in paths for one in _ancestors(path)}, key=len) if files.is_local(root) else []


def known_name(root: str, examples: Examples) -> str:
    """A lake's folder or file, by way of the links that the existing rows go through."""
    if any(is_within(path, root) for path in _files_of(examples)):
        return root
    for ancestor in reversed(_local_ancestors(root, examples)):
        if is_within(real_path(root), real_path(ancestor)):
            return rebased(real_path(root), real_path(ancestor), ancestor)
    return root


def links_into(root: str, examples: Examples) -> dict[str, str]:
    """The other names that rows have for `root` or a folder in it, each with the name that a listing gives."""
    names: dict[str, str] = {}
    for ancestor in _local_ancestors(root, examples):
        if any(is_within(ancestor, known) for known in names) or not is_within(real_path(ancestor), real_path(root)):
            continue
        if os.path.isdir(ancestor) or real_path(ancestor) == real_path(root):
            names[ancestor] = rebased(real_path(ancestor), real_path(root), root)
    return names


def require_unmoved(root: str, examples: Examples, out: str) -> None:
    """Refuses a lake that has the file of an existing row, which is gone from where it was."""
    for path, version in _outside(root, examples, _MOST_SOUGHT):
        if version is None:
            continue
        for old in _ancestors(path):
            found = files.describe(rebased(path, old, root))
            # A lone file, under a new name, needs more to show for it.
            is_renamed = posixpath.basename(found.path) != posixpath.basename(path)
            if (found.version == version if is_renamed else _may_be_same(found.version, version)) and _is_gone(path):
                raise SpotError(
                    f"{out}: holds rows of {old}, whose files are now in {root}; "
                    f"add --moved-from {shlex.quote(old)} to keep them, or choose another folder"
                )


def _may_be_same(version: str | None, earlier: str) -> bool:
    """A copy keeps a file's size but may not keep its time, and neither can be compared with an ETag."""
    if version is None:
        return False
    size, earlier_size = (one.partition("-")[0] for one in (version, earlier))
    return size == earlier_size or size.isdigit() != earlier_size.isdigit()


def _is_gone(path: str) -> bool:
    with suppress(Exception):  # Its store may be gone too.
        return files.describe(path).version is None
    return True
