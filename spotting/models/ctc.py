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
    best = probabilities.argmax(2)
    padded = np.pad(best, ((0, 0), (1, 1)))
    before, after = padded[:, :-2], padded[:, 2:]
    own, blank = probabilities.max(2), probabilities[..., 0]
    as_before, as_after = (np.take_along_axis(probabilities, side[..., None], 2)[..., 0] for side in (before, after))
    spread = as_before * (before > 0) + as_after * (after > 0)
    harmless = np.where(best == 0, spread * (before != after), blank * ((before == best) != (after == best)))
    twins = _other_case(charset)[best]
    harmless += np.take_along_axis(probabilities, twins[..., None], 2)[..., 0] * (twins > 0)
    # A letter seen at one step may move to a blank step beside it.
    rows, columns = np.ogrid[:count, :steps]
    for offset, side in ((-1, before), (1, after)):
        moved = probabilities[rows, np.clip(columns + offset, 0, steps - 1), best]
        harmless += blank * moved * (best > 0) * (side == 0)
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
