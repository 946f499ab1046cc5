"""What is known besides a crop's pixels, weighed into the reader's probabilities, (N, steps, classes)."""

from functools import lru_cache

import numpy as np

from spotting.models import ctc
from spotting.models.ctc import Reading
from spotting.models.glass_fast.spacing import scale_spaces, weigh_spaces
from spotting.models.glass_fast.spelling import respelled
from spotting.text.scripts import MARKS, STACKED_MARK
from spotting.text.shapes import alphabets_charset, reads_shapes

_SPACE_ODDS, _CJK_SPACE_ODDS = 4.0, 10.0  # where the detector saw a gap
_FOREIGN_ODDS = 0.1  # of a letter outside ASCII, among words that surely have none
_SURE = 0.6
_SHIPPED = frozenset(alphabets_charset())


def decode(probabilities: np.ndarray, charset: str, upside_down: np.ndarray, at_gaps: np.ndarray) -> list[Reading]:
    """`at_gaps` is (N, steps), and `probabilities` are overwritten.

    A blurred English word would often gain an accent, so those need a sure example.
    """
    if (space := ctc.classes_of(charset).get(" ")) and at_gaps.any():
        scale_spaces(probabilities, at_gaps, space, _SPACE_ODDS if STACKED_MARK in charset else _CJK_SPACE_ODDS)
    if STACKED_MARK in charset:
        weigh_spaces(probabilities, charset)
        weighed = probabilities * _odds_among_ascii(charset)
        # What `characters` took away stays lost.
        weighed *= probabilities.sum(2, keepdims=True) / np.maximum(weighed.sum(2, keepdims=True), 1e-9)
        readings = ctc.decode_words(weighed, charset, upside_down)
        tokens = (token for reading in readings for token in reading.tokens)
        if not any(token.confidence > _SURE and any(map(_is_foreign, token.text)) for token in tokens):
            return _respelled(readings, weighed, charset)
    readings = ctc.decode_words(probabilities, charset, upside_down)
    return _respelled(readings, probabilities, charset) if reads_shapes(charset) else readings


def _respelled(readings: list[Reading], probabilities: np.ndarray, charset: str) -> list[Reading]:
    return [respelled(reading, own, charset) for reading, own in zip(readings, probabilities, strict=True)]


def _is_foreign(character: str) -> bool:
    """The letters of a script that a user added are not, since they do not pass for English ones."""
    return character in _SHIPPED and not character.isascii() and (character.isalpha() or character in MARKS)


@lru_cache(maxsize=8)
def _odds_among_ascii(charset: str) -> np.ndarray:
    return np.array([1, *(_FOREIGN_ODDS if _is_foreign(character) else 1 for character in charset)], np.float32)
