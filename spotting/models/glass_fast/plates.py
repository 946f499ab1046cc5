"""The detector often outlines a Chinese licence plate from its dot onwards, without the province and the city."""

import re

import numpy as np

from spotting.geometry import outlines

_SERIAL = re.compile(r"(?=.*\d)[A-Z\d]{5,7}")
_PLATE = re.compile(r"[\u4e00-\u9fff][A-Z][A-Z\d]{5,6}")
_LENGTHS = np.array([7, 8])  # characters: the usual plate, and that of an electric car
_DOT = 0.35  # its room, in characters


def may_be_cut_short(text: str) -> bool:
    return bool(_SERIAL.fullmatch(text))


def completes(whole: str, serial: str) -> bool:
    return bool(_PLATE.fullmatch(whole)) and whole.endswith(serial)


def lengthened(region: np.ndarray, serial: str) -> np.ndarray:
    """(2, 2, RIBS, 2): the outline of that serial, with room before it for the rest of each length of plate."""
    missing = np.maximum(_LENGTHS - len(serial), 1)
    starts = -(missing + _DOT * (missing > 1)) / len(serial)
    return np.array([outlines.part(region, start, 1, 0, 1) for start in starts])
