"""The shape of the crops that the readers take. A crop is a whole number of spans wide."""

import numpy as np

from spotting.geometry import outlines

CROP_HEIGHT, CROP_WIDTH = 32, 128
CONTEXT_HEIGHT, STEP = 4, 4  # the reader's feature rows, and crop pixels to each of its steps
CROP_MARGINS = np.array([0.15, 0.15, 0.06, 0.06])
MAX_ASPECT, MAX_SPANS = 7.0, 16
_DENSE_ASPECT = 5.0
_PHRASE_ASPECT = 6.0  # for each span, once a crop needs several
_ADDRESS_ASPECT = 22.0  # a longer strip is one word, packed with narrow letters
NARROW_ASPECT = MAX_ASPECT / 2  # the most that is learned at half a span
_MOST_ALPHABETIC = 2000  # classes


def is_dense(charset: str) -> bool:
    """Whether it has thousands of characters, which have many strokes each."""
    return len(charset) > _MOST_ALPHABETIC


def span_aspect(charset: str) -> float:
    """How many times its height of text is squeezed into one span, at most."""
    return _DENSE_ASPECT if is_dense(charset) else MAX_ASPECT


def spans_of(regions: np.ndarray, aspect: float = MAX_ASPECT) -> np.ndarray:
    """(N,): how many spans each word needs."""
    return spans_for(np.divide(*outlines.sizes(regions)), aspect)


def spans_for(aspects: np.ndarray, aspect: float = MAX_ASPECT) -> np.ndarray:
    return np.clip(np.ceil(aspects / aspect), 1, MAX_SPANS).astype(np.int64)


def widths_to_read(regions: np.ndarray, aspect: float, narrow_aspect: float) -> np.ndarray:
    """(N,): crop widths in half spans, since a reader's time goes by the width. `aspect` is the most for one span."""
    aspects = np.divide(*outlines.sizes(regions))
    halves = np.ceil(2 * aspects / np.where(aspects > _ADDRESS_ASPECT, _DENSE_ASPECT, min(aspect, _PHRASE_ASPECT)))
    halves = np.where(aspects <= aspect, 1 + (aspects > narrow_aspect), halves)
    return np.minimum(halves, 2 * MAX_SPANS).astype(np.int64) * (CROP_WIDTH // 2)


def suits(needed: np.ndarray, spans: int) -> np.ndarray:
    """Whether words that need so many spans, not rounded, can be learned from crops of `spans`."""
    return (needed > 0.55 * (spans - 1)) & ((needed < 1.2 * spans) | (spans == MAX_SPANS))
