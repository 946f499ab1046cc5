"""Upright characters that stand in a column are cut out and laid in a row, which a reader can read."""

import re

import numpy as np

from spotting.geometry import outlines
from spotting.geometry.resampling import Picture, on_host, resized, straightened
from spotting.models.ctc import Reading
from spotting.models.glass_fast import crops
from spotting.models.glass_fast.crops import CROP_HEIGHT, CROP_WIDTH

_GAP_SHARE = 0.18  # of the distance from one character to the next
_PITCHES = (0.75, 1.9)  # that distance, in widths of the column
_MOST_CHARACTERS = 64
_SAMPLES = 24  # of the ink, for each width of the column
_UPRIGHT_STROKE = re.compile("(?<=[ァ-ヶ])[1|lI丨]")  # after katakana


def is_vertical(region: np.ndarray) -> bool:
    across, down = np.abs(_chord(region))
    return bool(down > 2 * across)


def downwards(region: np.ndarray) -> np.ndarray:
    """A vertical outline, (2, RIBS, 2), turned if need be so that it starts at the top."""
    return outlines.turned(region[None])[0] if is_vertical(region) and _chord(region)[1] < 0 else region


def _chord(region: np.ndarray) -> np.ndarray:
    return (region[:, -1] - region[:, 0]).mean(0)


def likely_counts(image: Picture, region: np.ndarray) -> list[int]:
    """How many characters the column may hold, those first whose cuts would cross the least ink."""
    aspect = float(np.divide(*outlines.sizes(region[None]))[0])
    counts = range(max(2, round(aspect / _PITCHES[1])), min(round(aspect / _PITCHES[0]), _MOST_CHARACTERS) + 1)
    if not counts:
        return []
    strip = on_host(straightened(image, region[None], _SAMPLES, round(_SAMPLES * aspect)))[0]
    ink = strip.mean(2).std(0)  # (places along the column,)
    places = (np.arange(len(ink)) + 0.5) / len(ink)
    # Outlines are a little loose, so a cut may move to the clearest place nearby.
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(ink, 2, "edge"), 5).min(1)
    return sorted(counts, key=lambda count: np.interp(_cuts(count)[1:-1], places, nearby + ink / 2).mean())


def _cuts(count: int) -> np.ndarray:
    """(count + 1,): shares of the column's length."""
    return (np.arange(count + 1) - _GAP_SHARE / 4) / (count - _GAP_SHARE / 2)


def as_row(image: Picture, region: np.ndarray, count: int, span_aspect: float) -> np.ndarray:
    """(1, 32, W, 3): that many characters of the column, side by side."""
    right, left = outlines.rib_weights(_cuts(count)) @ region  # (count + 1, 2) each
    cells = outlines.from_quads(np.stack([left[:-1], right[:-1], right[1:], left[1:]], 1))
    cuts = on_host(straightened(image, cells, CROP_HEIGHT, CROP_HEIGHT))
    spans = int(crops.spans_for(np.array(count), span_aspect))
    return resized(np.hstack(list(cuts)), spans * CROP_WIDTH, CROP_HEIGHT)[None]


def with_long_vowels(reading: Reading) -> Reading:
    """In a column, the Japanese mark for a long vowel turns with the text and stands upright."""
    tokens = (token._replace(text=_UPRIGHT_STROKE.sub("ー", token.text)) for token in reading.tokens)
    return reading._replace(tokens=tuple(tokens))
