"""Ink that stands beside text and is easily taken for it. Each is an array (height, width) of coverage."""

import cv2
import numpy as np

from spotting.synth.chance import pick

_SIDE = 64  # icons are drawn at this size, and then reduced


def icon(rng: np.random.Generator, size: float) -> np.ndarray:
    """A disc, a target, a star or an arrowhead, perhaps with a smaller figure in it."""
    ink = np.zeros((_SIDE, _SIDE), np.uint8)
    is_solid = rng.random() < 0.55
    _figure(rng, ink, rng.uniform(0.7, 0.95), 255, -1 if is_solid else int(rng.integers(3, 8)))
    # An empty ring is the letter O.
    if not is_solid or rng.random() < 0.4:
        _figure(rng, ink, rng.uniform(0.3, 0.5), 0 if is_solid else 255, -1)
    return _reduced(ink, size)


def _figure(rng: np.random.Generator, ink: np.ndarray, reach: float, value: int, thickness: int) -> None:
    corners, dent = pick(
        rng, ((3, 1), (4, 1), (4, 1), (6, 1), (24, 1), (24, 1), (24, 1), (10, 0.45), (16, 0.7), (8, 0.4))
    )
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + pick(rng, (0, np.pi / 4, -np.pi / 2, np.pi))
    radii = _SIDE / 2 * reach * np.where(np.arange(corners) % 2, dent, 1)
    points = _SIDE / 2 + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    cv2.drawContours(ink, [points.round().astype(np.int32)], 0, value, thickness, cv2.LINE_AA)


def tick_box(rng: np.random.Generator, size: float) -> np.ndarray:
    ink = cv2.rectangle(np.zeros((_SIDE, _SIDE), np.uint8), (3, 3), (60, 60), 255, int(rng.integers(3, 7)))
    tick = pick(rng, (None, None, [(12, 32), (27, 50), (54, 10)], [(3, 3), (60, 60), (32, 32), (60, 3), (3, 60)]))
    if tick:
        cv2.polylines(ink, [np.array(tick, np.int32)], False, 255, 5, cv2.LINE_AA)
    return _reduced(ink, size)


def _reduced(ink: np.ndarray, size: float) -> np.ndarray:
    return cv2.resize(ink, (round(size), round(size)), interpolation=cv2.INTER_AREA)


def dashes(rng: np.random.Generator, length: float, unit: float) -> np.ndarray:
    period, thickness = unit * rng.uniform(0.3, 0.9), max(1, round(unit * rng.uniform(0.06, 0.14)))
    is_inked = np.arange(round(length)) % period < period * rng.uniform(0.3, 0.8)
    return np.tile(is_inked * np.uint8(255), (thickness, 1))


def barcode(rng: np.random.Generator, unit: float) -> np.ndarray:
    widths = rng.integers(1, 5, int(rng.integers(12, 30)) * 2 + 1) * max(1, round(unit * rng.uniform(0.06, 0.14)))
    bars = np.repeat((np.arange(len(widths)) % 2 == 0) * np.uint8(255), widths)
    return np.tile(bars, (round(unit * rng.uniform(1.2, 5)), 1))


def matrix_code(rng: np.random.Generator, unit: float) -> np.ndarray:
    modules = rng.random((pick(rng, (21, 25, 29)),) * 2) < 0.5
    rings = np.abs(np.mgrid[-3:4, -3:4]).max(0)
    modules[:7, :7] = modules[-7:, :7] = modules[:7, -7:] = rings != 2
    side = max(2, round(unit * rng.uniform(0.15, 0.4)))
    return np.kron(modules * np.uint8(255), np.ones((side, side), np.uint8))
