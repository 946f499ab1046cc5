"""Joins words into lines, and puts the lines in the order a reader would take them."""

from typing import Protocol

import numpy as np
import shapely

from spotting.geometry.boxes import RotatedBox, axes

_REACH = 2.5  # the widest gap within a line, in word heights


class Placed(Protocol):
    @property
    def box(self) -> RotatedBox: ...
    @property
    def polygon(self) -> list[list[float]]: ...


def into_lines[Word: Placed](words: list[Word]) -> list[list[Word]]:
    """Works at any angle: a turned picture gives the same lines in the same order."""
    if len(words) < 2:
        return [words] if words else []
    following = _following(words)
    preceded = set(following.values())
    lines, seen = [], set()
    # Words around a ring all have a predecessor, so those come last and start anywhere.
    for start in sorted(range(len(words)), key=preceded.__contains__):
        line, index = [], start
        while index >= 0 and index not in seen:
            seen.add(index)
            line.append(words[index])
            index = following.get(index, -1)
        if line:
            lines.append(line)
    return _top_to_bottom(lines)


def _following[Word: Placed](words: list[Word]) -> dict[int, int]:
    """Each word's successor: the nearest free word that a ray from its end meets, reading the same way."""
    # Each word's first two and last two ribs: (words, 4, top and bottom, 2).
    ribs = np.array([[(word.polygon[i], word.polygon[-1 - i]) for i in _end_ribs(word)] for word in words])
    centres, heights = ribs.mean(2), np.array([word.box.h for word in words])
    heights = np.minimum(heights, np.linalg.norm(ribs[:, 3, 0] - ribs[:, 3, 1], axis=1))
    headings = centres[:, 1::2] - centres[:, ::2]
    headings /= np.linalg.norm(headings, axis=2, keepdims=True) + 1e-9
    ends = centres[:, 3]
    rays = shapely.linestrings(np.stack([ends, ends + headings[:, 1] * _REACH * heights[:, None]], 1))
    quads = shapely.polygons(np.stack([ribs[:, 0, 0], ribs[:, 3, 0], ribs[:, 3, 1], ribs[:, 0, 1]], 1))
    first, second = shapely.STRtree(quads).query(rays, predicate="intersects")
    ratio = heights[first] / (heights[second] + 1e-9)
    fits = (first != second) & ((headings[first, 1] * headings[second, 0]).sum(1) > 0.7) & (ratio > 0.4) & (ratio < 2.5)
    gaps = np.linalg.norm(centres[second, 0] - ends[first], axis=1)
    following: dict[int, int] = {}
    taken = set()
    for _, before, after in sorted(zip(gaps[fits].tolist(), first[fits].tolist(), second[fits].tolist(), strict=True)):
        if before not in following and after not in taken:
            following[before] = after
            taken.add(after)
    return following


def _end_ribs(word: Placed) -> tuple[int, ...]:
    last = len(word.polygon) // 2 - 1
    return 0, 1, last - 1, last


def _top_to_bottom[Word: Placed](lines: list[list[Word]]) -> list[list[Word]]:
    """Order lines in the frame that most of the text reads in; lines level with each other go left to right."""
    heading = sum(word.box.w * np.exp(1j * np.radians(word.box.angle)) for line in lines for word in line)
    frame = axes(float(np.degrees(np.angle(heading))))
    starts = (np.array([line[0].box[:2] for line in lines]) @ frame.T).tolist()
    keys, row_y, row_height = {}, -np.inf, 0.0
    for index in sorted(range(len(lines)), key=lambda index: starts[index][1]):
        (x, y), height = starts[index], lines[index][0].box.h
        if y - row_y > 0.5 * min(height, row_height):
            row_y, row_height = y, height
        keys[index] = (row_y, x)
    return [lines[index] for index in sorted(keys, key=keys.__getitem__)]
