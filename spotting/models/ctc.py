"""Text to classes and back, for connectionist temporal classification. Class 0 is the blank."""

from functools import cache

import numpy as np


def encode(texts: list[str], charset: str) -> tuple[np.ndarray, np.ndarray]:
    """Classes (N, longest) padded with zeros, and lengths (N,). A text outside the charset has length -1."""
    classes = {character: index + 1 for index, character in enumerate(charset)}
    encoded = np.zeros((len(texts), max([1, *map(len, texts)])), np.int32)
    lengths = np.full(len(texts), -1, np.int32)
    for row, text in enumerate(texts):
        if all(character in classes for character in text):
            encoded[row, : len(text)], lengths[row] = [classes[character] for character in text], len(text)
    return encoded, lengths


def decode(probabilities: np.ndarray, charset: str) -> tuple[list[str], np.ndarray]:
    """The likeliest path's text for each word of `probabilities` (N, steps, classes), and how sure it is, (N,).

    A step's doubt counts only where it would change the text: a letter may begin a step early or end a step late.
    Doubt about case alone does not count, since a sign's capitals and small letters often have the same shape.
    """
    count, steps, _ = probabilities.shape
    padded = np.zeros((count, steps + 2), np.int64)
    before, best, after = padded[:, :-2], probabilities.argmax(2, padded[:, 1:-1]), padded[:, 2:]
    rows, columns = np.arange(count)[:, None], np.arange(steps)
    twins = _other_case(charset)[best]
    own, as_before, as_after, as_twin = probabilities[rows, columns, np.array([best, before, after, twins])]
    blank, spread = probabilities[..., 0], as_before * (before > 0) + as_after * (after > 0)
    harmless = np.where(best == 0, spread * (before != after), blank * ((before == best) != (after == best)))
    harmless += as_twin * (twins > 0)
    # A letter seen at one step may move to a blank step beside it.
    earlier, later = probabilities[
        rows, np.array([np.maximum(columns - 1, 0), np.minimum(columns + 1, steps - 1)])[:, None], best
    ]
    harmless += blank * (best > 0) * (earlier * (before == 0) + later * (after == 0))
    starts = (best != before) & (best > 0)
    texts = ["".join(charset[index - 1] for index in row[new].tolist()) for row, new in zip(best, starts, strict=True)]
    return texts, np.minimum(own + harmless, 1).prod(1)


@cache
def _other_case(charset: str) -> np.ndarray:
    """(classes,): each class's twin in the other case, or 0."""
    classes = {character: index + 1 for index, character in enumerate(charset)}
    return np.array([0, *(classes.get(one.swapcase(), 0) * (one.swapcase() != one) for one in charset)])


def until_end(probabilities: np.ndarray, charset: str) -> tuple[list[str], np.ndarray]:
    """As `decode`, for decoders that give one character a step and then class 0."""
    best = probabilities.argmax(2)
    twins = _other_case(charset)[best]
    sureness = probabilities.max(2) + np.take_along_axis(probabilities, twins[..., None], 2)[..., 0] * (twins > 0)
    lengths = np.cumprod(best > 0, 1).sum(1)
    texts = [
        "".join(charset[index - 1] for index in row[:end].tolist()) for row, end in zip(best, lengths, strict=True)
    ]
    return texts, np.minimum(sureness, 1).prod(1, where=np.arange(best.shape[1]) <= lengths[:, None])
