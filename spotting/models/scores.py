"""A word's score: the chance that it is right."""

from collections.abc import Sequence

import numpy as np

from spotting.text import vocabulary
from spotting.text.scripts import CJK, UNSPACED

_DETECTOR_SAY = 0.3  # the power of the detector's score
_SHORT_WORD, _LONG_WORD, LONGEST_WORD = 2, 12, 20  # characters


def as_a_word(confidence: float, text: str) -> tuple[float, int]:
    """The reader's confidence, and a length, as for a word.

    A run without spaces is a short word for each of its characters, and an address counts as a long word's worth of it.
    """
    if (unspaced := len(UNSPACED.findall(text))) > 1:
        return confidence ** (1 / unspaced), _SHORT_WORD
    if len(text) > LONGEST_WORD:
        return confidence ** (_LONG_WORD / len(text)), _LONG_WORD
    return confidence, len(text)


def raw_scores(confidence: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """From the reader's and the detector's confidence. These rank words of one length, but fall as words grow."""
    return confidence * detected**_DETECTOR_SAY


def terms(raw: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """(N, 8): what a model's `calibration` weighs to give each word's logit of being right."""
    raw, lengths = raw.clip(1e-4, 0.999), np.array([as_a_word(1, text)[1] for text in texts])
    logits, log_lengths = np.log(raw / (1 - raw)), np.log(np.maximum(lengths, 1))
    is_cjk = np.array([bool(CJK.search(text)) for text in texts])
    is_strange = np.array([vocabulary.is_strange(text) for text in texts])
    is_letterless = np.array([not any(map(str.isalpha, text)) for text in texts])
    by_length = log_lengths, logits * log_lengths, lengths == 1
    return np.stack([np.ones_like(logits), logits, *by_length, is_cjk, is_strange, is_letterless], 1)


def calibrated(raw: np.ndarray, texts: Sequence[str], calibration: tuple[float, ...]) -> np.ndarray:
    """A `calibration` may weigh only the first terms."""
    return 1 / (1 + np.exp(-terms(raw, texts)[:, : len(calibration)] @ calibration)) if calibration else raw
