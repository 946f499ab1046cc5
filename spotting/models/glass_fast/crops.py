"""The shape of the word crops that the reader takes."""

import numpy as np

from spotting.geometry import outlines

CROP_HEIGHT, CROP_WIDTH = 32, 128
CONTEXT_HEIGHT, STEP = 4, 4  # the reader's feature rows, and crop pixels to each of its steps
CROP_MARGINS = np.array([0.15, 0.15, 0.06, 0.06])
MAX_ASPECT, MAX_SPANS = 7.0, 16


def spans_of(regions: np.ndarray) -> np.ndarray:
    """(N,): how many CROP_WIDTHs each word needs."""
    return spans_for(np.divide(*outlines.sizes(regions)))


def spans_for(aspects: np.ndarray) -> np.ndarray:
    return np.clip(np.ceil(aspects / MAX_ASPECT), 1, MAX_SPANS).astype(np.int64)
