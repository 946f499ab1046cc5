"""Upright characters that stand in a column are cut out and laid in a row, which a reader can read."""

import re
from operator import itemgetter

import numpy as np

from spotting.geometry import outlines
from spotting.geometry.resampling import Picture, on_host, resized, straightened
from spotting.models.ctc import Reading
from spotting.models.glass_fast import crops
from spotting.models.glass_fast.crops import CROP_HEIGHT, CROP_WIDTH

# In widths of the column.
_PITCHES = (0.75, 1.9)  # from one character to the next
_SLACK = 0.45  # how far its outline's ends may be out

_SHIFTS, _STRAYING_COST = 15, 0.5
_MOST_CHARACTERS = 64
_SAMPLES = 24  # of the ink, for each width of the column
_UPRIGHT_STROKE = re.compile("(?<=[ァ-ヶ])[1|lI丨]")  # after katakana
_DOUBLED = re.compile(r"(.)\1")  # as the reader may give a character that touches its neighbours


def is_vertical(region: np.ndarray) -> bool:
    across, down = np.abs(_chord(region))
    return bool(down > 2 * across)


def downwards(region: np.ndarray) -> np.ndarray:
    """A vertical outline, (2, RIBS, 2), turned if need be so that it starts at the top."""
    return outlines.turned(region[None])[0] if is_vertical(region) and _chord(region)[1] < 0 else region


def _chord(region: np.ndarray) -> np.ndarray:
    return (region[:, -1] - region[:, 0]).mean(0)


def likely_cuts(image: Picture, region: np.ndarray) -> list[np.ndarray]:
    """For each number of characters that the column may hold, the `u` of evenly spaced cuts around them.

    Those that cross the least ink come first.
    """
    aspect = float(np.divide(*outlines.sizes(region[None]))[0])
    counts = range(max(2, round(aspect / _PITCHES[1])), min(round(aspect / _PITCHES[0]), _MOST_CHARACTERS) + 1)
    if not counts:
        return []
    longer = outlines.grown(region[None], np.array([_SLACK, _SLACK, 0, 0]))
    strip = on_host(straightened(image, longer, _SAMPLES, round(_SAMPLES * (aspect + 2 * _SLACK))))[0].mean(2)
    ink = np.convolve(np.abs(strip - np.median(strip)).mean(0), np.ones(3), "same")  # (places along the column,)
    places = np.linspace(-_SLACK, aspect + _SLACK, len(ink))
    shifts = np.linspace(-_SLACK, _SLACK, _SHIFTS)
    starts, ends = (grid.ravel() for grid in np.meshgrid(shifts, shifts))
    # Past the ends all is clear, so there must be a cost to straying.
    straying = _STRAYING_COST * ink.mean() * (starts**2 + ends**2)

    def best_for(count: int) -> tuple[float, np.ndarray]:
        cuts = np.linspace(starts, aspect + ends, count + 1, axis=1)
        costs = np.interp(cuts, places, ink).mean(1) + straying
        return costs.min(), cuts[costs.argmin()] / aspect

    return [cuts for _, cuts in sorted(map(best_for, counts), key=itemgetter(0))]


def as_row(image: Picture, region: np.ndarray, cuts: np.ndarray, span_aspect: float) -> np.ndarray:
    """(1, 32, W, 3): the column's characters, side by side."""
    right, left = outlines.rib_weights(cuts) @ region  # (count + 1, 2) each
    cells = outlines.from_quads(np.stack([left[:-1], right[:-1], right[1:], left[1:]], 1))
    characters = on_host(straightened(image, cells, CROP_HEIGHT, CROP_HEIGHT))
    spans = int(crops.spans_for(np.array(len(cells)), span_aspect))
    return resized(np.hstack(list(characters)), spans * CROP_WIDTH, CROP_HEIGHT)[None]


def as_column(reading: Reading, count: int) -> Reading | None:
    """The reading of a row of `count` characters, if it has that many."""
    [token] = reading.as_one_word().tokens
    # In a column, the Japanese mark for a long vowel turns with the text and stands upright.
    text = _UPRIGHT_STROKE.sub("ー", token.text)
    if len(text) == count + 1:
        text = _DOUBLED.sub(r"\1", text)
    return reading._replace(tokens=(token._replace(text=text),)) if len(text) == count else None
