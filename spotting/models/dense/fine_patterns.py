"""A mesh, a halftone or a checkerboard can seem small text all over, and a closer view of all of it finds nothing."""

import cv2
import numpy as np

from spotting.geometry.resampling import Picture, on_host
from spotting.models.dense import layout
from spotting.models.dense.close_ups import HINT_LOGIT

_WORTH_CHECKING = 0.1  # the share of cells with a hint
_BLUR, _REACH = 2.0, 17  # in pixels: leaves lines of small print, but no period under 6
_LEAST_CONTRAST_LEFT = 0.05
_NO_CORE = -20.0  # a logit


def without_fine_patterns(picture: Picture, fields: np.ndarray) -> np.ndarray:
    """The detector's `fields` of `picture`, with no core where a slight blur leaves it flat."""
    if (fields[..., layout.CORE :: layout.FIELDS] > HINT_LOGIT).mean() < _WORTH_CHECKING:
        return fields
    sharp = on_host(picture)
    is_flat = _contrast(cv2.GaussianBlur(sharp, (0, 0), _BLUR)) < _LEAST_CONTRAST_LEFT * _contrast(sharp)
    fields = fields.copy()
    fields[is_flat, layout.CORE :: layout.FIELDS] = _NO_CORE
    return fields


def _contrast(picture: np.ndarray) -> np.ndarray:
    """(h, w): the range of levels around each of the detector's positions."""
    ranges = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, np.ones((_REACH, _REACH), np.uint8))
    return ranges[:: layout.STRIDE, :: layout.STRIDE].max(2)
