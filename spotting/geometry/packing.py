"""Packs rectangles into one picture."""

import math

import numpy as np


def packed(sizes: np.ndarray, width: int = 0, step: int = 64) -> tuple[np.ndarray, tuple[int, int]]:
    """Shelf packing of `sizes` (N, 2), tallest first: each one's top-left, and the size of the whole.

    Engines prepare kernels for each new shape, so the height is a multiple of `step` and the width of twice that.
    """
    width = -(-max(int(sizes[:, 0].max()), width or int(math.sqrt(sizes.prod(1).sum()))) // (2 * step)) * 2 * step
    places = np.zeros_like(sizes)
    shelves: list[list[int]] = []  # the next free x, and y
    height = 0
    for index in np.argsort(-sizes[:, 1], kind="stable"):
        w, h = sizes[index].tolist()
        shelf = next((shelf for shelf in shelves if shelf[0] + w <= width), None)
        if shelf is None:
            shelves.append(shelf := [0, height])
            height += h
        places[index] = shelf
        shelf[0] += w
    return places, (width, -(-height // step) * step)
