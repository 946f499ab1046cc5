"""Joins words into lines, and puts the lines in the order a reader would take them.

Columns of prose are read one after another. All else, such as a table or a receipt, is read by rows.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from spotting.geometry import lines, outlines
from spotting.geometry.boxes import RotatedBox, axes

# In word heights.
_WIDEST_GAP = 2.5  # within a line
_WIDEST_SPACE = 0.9  # between words of prose; a wider gap may be a gutter
_SAME_DIRECTION = 50  # degrees
_PROSE_LENGTH, _PROSE_FILL, _PROSE_LETTERS = 7.0, 0.7, 0.6  # a usual line: in heights, of its column, and of its text


class Placed(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def box(self) -> RotatedBox: ...
    @property
    def polygon(self) -> list[list[float]]: ...


class _Phrase(NamedTuple):
    """Words with only spaces between them, in the frame that they read in."""

    words: list[int]
    left: float
    right: float
    y: float
    height: float
    text: str


def into_lines[Word: Placed](words: list[Word]) -> list[list[Word]]:
    """Works at any angle: a turned picture gives the same lines in the same order."""
    if len(words) < 2:
        return [words] if words else []
    regions = outlines.from_polygons([np.array(word.polygon) for word in words])
    following, gaps = lines.successors(regions, _WIDEST_GAP)
    boxes, ordered = np.array([word.box for word in words]), []
    for group, angle in _by_direction(lines.chains(following), boxes):
        centres = boxes[:, :2] @ axes(angle).T
        phrases = [_phrase(part, words, centres) for line in group for part in _split(line, gaps > _WIDEST_SPACE)]
        blocks = {
            index: number for number, block in enumerate(_blocks(phrases)) for one in block for index in one.words
        }
        is_last = np.array([blocks.get(index) != blocks.get(after) for index, after in enumerate(following.tolist())])
        group = [part for line in group for part in _split(line, is_last)]
        ordered += sorted(_by_rows(group, centres, boxes[:, 3]), key=lambda line: blocks[line[0]])
    return [[words[index] for index in line] for line in ordered]


def _split(line: list[int], is_last: np.ndarray) -> list[list[int]]:
    ends = [at + 1 for at, index in enumerate(line[:-1]) if is_last[index]]
    return [line[start:end] for start, end in pairwise([0, *ends, len(line)])]


def _by_direction(found: list[list[int]], boxes: np.ndarray) -> Iterator[tuple[list[list[int]], float]]:
    """The lines that read the way that most text does, with that angle; then likewise of the rest."""
    chords = boxes[:, 2] * np.exp(1j * np.radians(boxes[:, 4]))
    headings = np.array([chords[line].sum() for line in found])
    left = np.arange(len(found))
    candidates = np.exp(1j * np.radians(np.arange(0, 360, 5)))[:, None]
    while len(left):
        apart = np.abs(np.angle(headings[left] * candidates.conj(), deg=True))  # (candidates, lines)
        support = np.maximum(1 - apart / _SAME_DIRECTION, 0) * (np.abs(headings[left]) + 1e-6)
        chosen = apart[support.sum(1).argmax()] <= _SAME_DIRECTION
        yield [found[index] for index in left[chosen]], float(np.angle(headings[left[chosen]].sum(), deg=True))
        left = left[~chosen]


def _phrase[Word: Placed](part: list[int], words: list[Word], centres: np.ndarray) -> _Phrase:
    left = min(centres[index, 0] - words[index].box.w / 2 for index in part)
    right = max(centres[index, 0] + words[index].box.w / 2 for index in part)
    height = max(1.0, *(words[index].box.h for index in part))
    return _Phrase(part, left, right, centres[part[0], 1], height, "".join(words[index].text for index in part))


def _blocks(phrases: list[_Phrase]) -> Iterator[list[_Phrase]]:
    """Parts of a page, in order, each of which is read by rows."""
    gutter = _WIDEST_SPACE * float(np.median([phrase.height for phrase in phrases]))
    by_rows: list[_Phrase] = []
    for band in _bands(phrases, gutter):
        columns = _columns(band, gutter)
        cuts = [at for at in range(1, len(columns)) if _are_apart(columns[at - 1], columns[at])]
        if not cuts:
            by_rows += band
            continue
        yield by_rows
        by_rows = []
        for start, end in pairwise([0, *cuts, len(columns)]):
            yield [phrase for column in columns[start:end] for phrase in column]
    yield by_rows


def _bands(phrases: list[_Phrase], gutter: float) -> Iterator[list[_Phrase]]:
    """From the top down, the tallest stretches that a gutter runs through."""
    band: list[_Phrase] = []
    spans: list[_Phrase] = []  # one for each of the band's columns
    for strip in _strips(phrases):
        joined = _columns(spans + strip, gutter)
        if band and len(joined) < 2:
            yield band
            band, joined = [], _columns(strip, gutter)
        band += strip
        spans = [column[0]._replace(right=max(phrase.right for phrase in column)) for column in joined]
    yield band


def _strips(phrases: list[_Phrase]) -> list[list[_Phrase]]:
    strips: list[list[_Phrase]] = []
    floor = -np.inf
    for phrase in sorted(phrases, key=lambda phrase: phrase.y):
        if phrase.y > floor:
            strips.append([])
            floor = phrase.y + phrase.height / 2
        strips[-1].append(phrase)
    return strips


def _columns(phrases: list[_Phrase], gutter: float) -> list[list[_Phrase]]:
    columns: list[list[_Phrase]] = []
    edge = -np.inf
    for phrase in sorted(phrases, key=lambda phrase: phrase.left):
        if phrase.left > edge + gutter:
            columns.append([])
        columns[-1].append(phrase)
        edge = max(edge, phrase.right)
    return columns


def _are_apart(left: list[_Phrase], right: list[_Phrase]) -> bool:
    """Whether neighbouring columns are read one after the other: both are prose, or one is and their rows differ."""
    first, second = _is_prose(left), _is_prose(right)
    if first == second:
        return first
    rows = [len(_strips(column)) for column in (left, right, left + right)]
    shared = rows[0] + rows[1] - rows[2]
    return min(rows[:2]) >= 3 and shared < 0.6 * min(rows[:2])


def _is_prose(column: list[_Phrase]) -> bool:
    rows = _strips(column)
    if len(rows) < 2:
        return False
    # A paragraph's last line may be short.
    lengths = [sum(phrase.right - phrase.left for phrase in row) for row in rows[:-1]]
    usual, text = np.median(lengths), "".join(phrase.text for phrase in column)
    is_long = usual >= _PROSE_LENGTH * np.median([phrase.height for phrase in column])
    return bool(
        is_long and usual >= _PROSE_FILL * max(lengths) and sum(map(str.isalpha, text)) >= _PROSE_LETTERS * len(text)
    )


def _by_rows(found: list[list[int]], centres: np.ndarray, heights: np.ndarray) -> list[list[int]]:
    """Top to bottom; lines that start level with each other go left to right."""
    keys, row_y, row_height = {}, -np.inf, 0.0
    for first in sorted((line[0] for line in found), key=lambda first: centres[first, 1]):
        x, y = centres[first]
        if y - row_y > 0.5 * min(heights[first], row_height):
            row_y, row_height = y, heights[first]
        keys[first] = (row_y, x)
    return sorted(found, key=lambda line: keys[line[0]])
