"""A space within a common word or an amount is unlikely. Monospaced type leaves gaps there, and the reader in doubt."""

import re

import numpy as np

from spotting.models import ctc
from spotting.text import vocabulary

_LEAST_CHANCE, _MOST_CHANCE = 0.01, 0.9999  # of a space that is weighed
_RAREST, _SLOPE = 2e5, 1.6  # the rank that an unknown word stands at, and the power of a ratio of ranks
_BROKEN_NUMBER, _IN_A_NUMBER = re.compile(r"\d[.:] \d\d|\d \.\d"), 0.005


def scale_spaces(probabilities: np.ndarray, steps: np.ndarray | slice, space: int, odds: float) -> None:
    """In place, in (..., classes): at those `steps`, the class `space` gets `odds` times its odds."""
    spaces = probabilities[..., space]
    probabilities[steps] /= (1 + spaces[steps] * (odds - 1))[:, None]
    spaces[steps] *= odds


def weigh_spaces(probabilities: np.ndarray, charset: str) -> None:
    """In place, in (N, steps, classes)."""
    space = ctc.classes_of(charset)[" "]
    spaces = probabilities[..., space]
    edges = np.diff(spaces > _LEAST_CHANCE, axis=1, prepend=False, append=False)
    for row in np.flatnonzero(edges.any(1)):
        best = probabilities[row].argmax(1)
        letters = [charset[index - 1] if index else "" for index in (best * (np.diff(best, prepend=0) != 0)).tolist()]
        for start, end in np.flatnonzero(edges[row]).reshape(-1, 2).tolist():
            if " " not in letters[start:end] or spaces[row, start:end].max() > _MOST_CHANCE:
                continue
            at = letters.index(" ", start)
            odds = _odds("".join(letters[:at]).rpartition(" ")[2], "".join(letters[at + 1 :]).partition(" ")[0])
            scale_spaces(probabilities[row], np.s_[start:end], space, odds)


def _odds(first: str, second: str) -> float:
    """Of a space between these two, at most 1."""
    if _BROKEN_NUMBER.search(f"{first} {second}"):
        return _IN_A_NUMBER
    if not (first[-1:].isalpha() and second[:1].isalpha()):
        return 1
    whole, *pieces = (vocabulary.rank_of(vocabulary.key_of(text)) for text in (first + second, first, second))
    return min(whole / min(max(pieces), _RAREST), 1) ** _SLOPE
