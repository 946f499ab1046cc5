"""The detector takes a row of narrow cells for a spaced word, so outlines are cut at a table's rules."""

from itertools import pairwise

import cv2
import numpy as np

from spotting.geometry import outlines
from spotting.geometry.resampling import Picture, on_host, straightened

# In word heights.
_REACH = 0.4  # of a rule, above and below the text
_THICKEST, _CLEARANCE, _MARGIN = 0.35, 0.1, 0.12
_SHORTEST, _LONGEST = 1.2, 10.0  # of the outlines that are looked at

_ROWS, _COLUMNS = 27, 160
_LEAST_CONTRAST = 20  # grey levels between a rule and the paper
_LEAST_PAPER = 0.6  # the share of a strip that is plain

type Stretch = tuple[float, float]
"""From one `u` of an outline to another."""


def cut_at_rules(image: Picture, regions: np.ndarray, suspects: np.ndarray) -> dict[int, list[Stretch]]:
    """For those of the `suspects` (N,) that a rule crosses, the stretch of ink in each cell."""
    aspects = np.divide(*outlines.sizes(regions))
    chosen = np.flatnonzero(suspects & (aspects > _SHORTEST) & (aspects < _LONGEST))
    if not len(chosen):
        return {}
    tall = outlines.grown(regions[chosen], np.array([0, 0, _REACH, _REACH]))
    grey = on_host(straightened(image, tall, _ROWS, _COLUMNS))[..., 1].astype(np.int16)
    inks = np.abs(grey - np.median(grey[:, ::3, ::4], (1, 2), keepdims=True)) > _LEAST_CONTRAST
    is_plain = inks.mean((1, 2)) < 1 - _LEAST_PAPER
    found = ((index, _cells(ink, aspects[index])) for index, ink in zip(chosen[is_plain], inks[is_plain], strict=True))
    return {int(index): cells for index, cells in found if cells}


def _cells(ink: np.ndarray, aspect: float) -> list[Stretch]:
    """`ink` is (rows, columns). Without a rule, there are none."""
    columns_high = _COLUMNS / aspect  # as many columns as the word is high
    clearance = max(round(_CLEARANCE * columns_high), 1)
    # An outline leans a little, so a rule wanders over a few columns.
    is_rule = cv2.dilate(ink.view(np.uint8), np.ones((1, 2 * clearance + 1))).all(0)
    if not is_rule.any():
        return []
    outside = round(_ROWS * (_REACH + 0.15) / (1 + 2 * _REACH))
    has_ink, rules = ink[outside:-outside].any(0), []
    for start, end in np.flatnonzero(np.diff(is_rule, prepend=False, append=False)).reshape(-1, 2).tolist():
        around = max(start - clearance, 0), end + clearance
        beside = has_ink[slice(*around)]
        if beside.sum() <= _THICKEST * columns_high and not (beside[0] and beside[-1]):
            rules.append(around)
    cells, margin = [], _MARGIN / aspect
    for (_, start), (end, _) in pairwise([(0, 0), *rules, (_COLUMNS, 0)]) if rules else ():
        if len(inked := start + np.flatnonzero(has_ink[start:end])):
            cells.append((inked[0] / _COLUMNS - margin, (inked[-1] + 1) / _COLUMNS + margin))
    return cells
