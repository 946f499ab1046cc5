"""Characters that share a shape."""

from functools import lru_cache

import numpy as np

_LOOK_ALIKES = ("0Oo", "1Il|", "2Zz", "5Ss", "8B", ".,")


@lru_cache(maxsize=16)
def folding(charset: str, allowed: str) -> np.ndarray:
    """(classes, classes). Class 0, the blank or the end, stays. So does punctuation, which is stripped afterwards."""
    matrix = np.zeros((len(charset) + 1,) * 2, np.float32)
    matrix[0, 0] = 1
    for source, character in enumerate(charset, 1):
        twins = character + character.swapcase() + "".join(group for group in _LOOK_ALIKES if character in group)
        target = next((twin for twin in twins if twin in allowed and twin in charset), None)
        if target or not character.isalnum():
            matrix[source, charset.index(target or character) + 1] = 1
    return matrix
