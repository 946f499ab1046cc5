"""Text to classes and back, for connectionist temporal classification. Class 0 is the blank."""

import math
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spotting.text.shapes import SAME_SHAPE


@lru_cache(maxsize=8)
def classes_of(charset: str) -> dict[str, int]:
    return {character: index + 1 for index, character in enumerate(charset)}


def can_encode(text: str, charset: str) -> bool:
    return classes_of(charset).keys() >= set(text)


def encode(texts: list[str], charset: str) -> tuple[np.ndarray, np.ndarray]:
    """Classes (N, longest) padded with zeros, and lengths (N,). A text outside the charset has length -1."""
    classes = classes_of(charset)
    encoded = np.zeros((len(texts), max([1, *map(len, texts)])), np.int32)
    lengths = np.full(len(texts), -1, np.int32)
    for row, text in enumerate(texts):
        if can_encode(text, charset):
            encoded[row, : len(text)], lengths[row] = [classes[character] for character in text], len(text)
    return encoded, lengths


class Token(NamedTuple):
    """Text between spaces. `start` and `end` are where those spaces are, as shares of the crop's width."""

    text: str
    confidence: float
    start: float
    end: float


class Reading(NamedTuple):
    tokens: tuple[Token, ...]
    confidence: float
    upside_down: float  # logit

    @property
    def text(self) -> str:
        return " ".join(token.text for token in self.tokens)

    def as_one_word(self) -> "Reading":
        return self._replace(tokens=(Token(self.text.replace(" ", ""), self.confidence, 0, 1),))


def decode(probabilities: np.ndarray, charset: str) -> tuple[list[str], np.ndarray]:
    """The likeliest path's text for each word of `probabilities` (N, steps, classes), and how sure it is, (N,)."""
    emitted, confidence = _best_path(probabilities, charset)
    return [_spelled(row, charset) for row in emitted.tolist()], confidence.prod(1)


def decode_words(probabilities: np.ndarray, charset: str, upside_down: np.ndarray) -> list[Reading]:
    """As `decode`, cut at spaces. Doubt about a space counts against the words on both sides of it."""
    emitted, confidence = _best_path(probabilities, charset)
    space, steps, readings = classes_of(charset).get(" "), emitted.shape[1], []
    for row, sure, turn in zip(emitted.tolist(), confidence.tolist(), upside_down.tolist(), strict=True):
        cuts = [-1, *(step for step, emission in enumerate(row) if emission == space), steps]
        tokens = tuple(
            Token(text, math.prod(sure[max(start, 0) : end + 1]), (start + 0.5) / steps, (end + 0.5) / steps)
            for start, end in pairwise(cuts)
            if (text := _spelled(row[start + 1 : end], charset))
        )
        readings.append(Reading(tokens, math.prod(sure), turn))
    return readings


def _spelled(emitted: list[int], charset: str) -> str:
    return "".join(charset[index - 1] for index in emitted if index)


def _best_path(probabilities: np.ndarray, charset: str) -> tuple[np.ndarray, np.ndarray]:
    """(N, steps) twice: the class that begins at each step, or 0, and the chance that the step does no harm.

    A step's doubt counts only where it would change the text: a letter may begin a step early or end a step late.
    Doubt about case alone does not count, since a sign's capitals and small letters often have the same shape.
    """
    count, steps, _ = probabilities.shape
    rows, columns = np.arange(count)[:, None], np.arange(steps)
    padded = np.zeros((count, steps + 2), np.int64)
    before, best, after = padded[:, :-2], probabilities.argmax(2, padded[:, 1:-1]), padded[:, 2:]
    twins = _other_case(charset)[best]
    own, as_before, as_after, as_twin = probabilities[rows, columns, np.array([best, before, after, twins])]
    blank = probabilities[..., 0]

    # A blank may be the letter beside it, and the first or last step of a letter may be a blank.
    as_neighbour = (as_before * (before > 0) + as_after * (after > 0)) * (before != after)
    is_edge = (before == best) != (after == best)
    harmless = np.where(best == 0, as_neighbour, blank * is_edge) + as_twin * (twins > 0)
    # A letter seen at one step may move to a blank step beside it.
    earlier = probabilities[rows, np.maximum(columns - 1, 0), best]
    later = probabilities[rows, np.minimum(columns + 1, steps - 1), best]
    harmless += blank * (best > 0) * (earlier * (before == 0) + later * (after == 0))
    return best * (best != before), np.minimum(own + harmless, 1)


@cache
def _other_case(charset: str) -> np.ndarray:
    """(classes,): each class's twin in the other case, or 0."""
    classes = classes_of(charset)
    twins = (twin if (twin := one.swapcase()) in classes else SAME_SHAPE.get(twin, "") for one in charset)
    return np.array([0, *(classes.get(twin, 0) * (twin != one) for one, twin in zip(charset, twins, strict=True))])


def until_end(probabilities: np.ndarray, charset: str) -> tuple[list[str], np.ndarray]:
    """As `decode`, for decoders that give one character a step and then class 0."""
    best = probabilities.argmax(2)
    twins = _other_case(charset)[best]
    confidence = probabilities.max(2) + np.take_along_axis(probabilities, twins[..., None], 2)[..., 0] * (twins > 0)
    lengths = np.cumprod(best > 0, 1).sum(1)
    texts = [
        "".join(charset[index - 1] for index in row[:end].tolist()) for row, end in zip(best, lengths, strict=True)
    ]
    return texts, np.minimum(confidence, 1).prod(1, where=np.arange(best.shape[1]) <= lengths[:, None])
