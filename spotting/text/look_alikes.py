"""Keeps a reader to the characters that a user allows."""

import unicodedata
from functools import lru_cache

import numpy as np

from spotting.text import scripts
from spotting.text.shapes import SAME_SHAPE, reads_shapes

_LOOK_ALIKES = ("0Oo", "1Il|", "2Zz", "3Зз", "5Ss", "8B", ".,")


def restricted(probabilities: np.ndarray, charset: str, allowed: str) -> np.ndarray:
    """(..., classes), where a forbidden character's share goes to an allowed look-alike, or is lost."""
    stays, sources, targets = _moves(charset, allowed)
    moved = probabilities * stays
    np.add.at(np.moveaxis(moved, -1, 0), targets, np.moveaxis(probabilities, -1, 0)[sources])
    return moved


@lru_cache(maxsize=16)
def _moves(charset: str, allowed: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which classes stay, and pairs of a class and the one that takes its share.

    Class 0, the blank or the end, stays. So do marks, and punctuation, which is stripped afterwards.
    """
    classes = {character: index for index, character in enumerate(charset, 1)}
    shapes = SAME_SHAPE if reads_shapes(charset) else {}
    wanted = classes.keys() & {shapes.get(one, one) if one not in classes else one for one in allowed}
    stays, moves = np.ones(len(charset) + 1, np.float32), []
    for character, source in classes.items():
        if character in wanted or character in scripts.MARKS:
            continue
        bare = unicodedata.normalize("NFD", character)[0]
        twins = character.swapcase() + bare + bare.swapcase()
        twins += "".join(group for group in _LOOK_ALIKES if bare in group)
        twins += "".join(letter.swapcase() for letter, shape in shapes.items() if shape == character)
        target = next((shape for twin in twins if (shape := shapes.get(twin, twin)) in wanted), None)
        if target:
            moves.append((source, classes[target]))
        stays[source] = not (target or character.isalnum())
    sources, targets = np.array(moves, np.int64).reshape(-1, 2).T
    return stays, sources, targets
