"""The shapes that the detector, its targets and its decoding agree on.

The detector works at stride 8 and describes 2 x 2 cells of 4 pixels at each position. A cell in a word's core, the
middle of its strip, describes the rotated box that fits the word there. But for DIRECTION, every field is the same
when the word is read upside down, so a wrong guess at the direction never spoils the box.
"""

import numpy as np

STRIDE, CELL = 8, 4
SIZE_MULTIPLE = 16
CONTEXT = 32  # channels of the global features

CORE = 0  # logit that the cell is in a core
OFFSET = slice(1, 3)  # to the centre line, in word heights
LOG_HEIGHT = 3  # log(height / BASE_HEIGHT)
REACH = 4  # along the line to the nearer end, in word heights, at most MAX_REACH
SLANT = 5  # tangent of the angle by which the word's ends lean
AXIS = slice(6, 8)  # cosine and sine of twice the line's angle on screen
DIRECTION = slice(8, 10)  # its dot product with a direction is the logit that the word reads that way
FIELDS = 10

BASE_HEIGHT, MAX_REACH = 24.0, 2.0


def field_map(fields: np.ndarray, field: int) -> np.ndarray:
    """(2h, 2w): one field of the detector's output for an image, (h, w, 2 * 2 * FIELDS), for each cell."""
    cells = np.empty((2 * fields.shape[0], 2 * fields.shape[1]), fields.dtype)
    for quarter in range(4):
        cells[quarter // 2 :: 2, quarter % 2 :: 2] = fields[..., quarter * FIELDS + field]
    return cells
