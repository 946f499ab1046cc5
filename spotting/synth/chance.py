"""Random draws that NumPy's generator lacks or does slowly."""

import math
from collections.abc import Sequence

import numpy as np

from spotting.geometry.boxes import rotation, scaling


def pick[T](rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.random() * len(options))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * math.exp(rng.random() * math.log(high / low))


def pose(rng: np.random.Generator, scale: float, angle: float) -> np.ndarray:
    """A homography that scales and turns about the origin, with some squeeze and shear."""
    squeeze, shear = log_uniform(rng, 0.85, 1.18), np.eye(3)
    shear[0, 1], shear[1, 0] = rng.normal(0, 0.05, 2)
    return rotation(angle) @ shear @ scaling(scale * squeeze, scale / squeeze)


def colour(rng: np.random.Generator, brightness: float) -> np.ndarray:
    """(3,): a grey, muted or vivid RGB colour of about that brightness, 0 to 255."""
    tint = rng.normal(0, pick(rng, (3, 8, 30, 80)), 3)
    return np.clip(brightness + tint - tint @ LUMA, 0, 255)


LUMA = np.array([0.299, 0.587, 0.114])
