"""What a camera does to a scene: uneven light, blur, sharpening, noise and compression."""

from functools import cache

import cv2
import numpy as np

from spotting.synth.chance import log_uniform

_NOISE_SIDE, _NOISE_SPREAD = 1024, 24


def photographed(rng: np.random.Generator, image: np.ndarray, small_text: float) -> np.ndarray:
    """Degrade an image, but only so far that capitals `small_text` pixels high mostly stay legible."""
    height, width = image.shape[:2]
    if rng.random() < 0.4:
        light = rng.uniform(110, 255, (int(rng.integers(2, 6)), int(rng.integers(2, 6)), 1)).repeat(3, 2)
        image = cv2.multiply(image, cv2.resize(light.astype(np.uint8), (width, height)), scale=1 / 215)
    softness, kind = 1.3 * max(min(small_text, 30) - 3, 0) * rng.uniform(0.3, 1), rng.random()
    if kind < 0.22:
        image = cv2.GaussianBlur(image, (0, 0), 0.25 + softness * 0.06)
    elif kind < 0.44:
        image = cv2.filter2D(image, -1, _streak(rng, min(1.5 + softness * 0.26, 9)))
    elif kind < 0.6:
        shrink = 1.1 + softness * 0.07
        small = (max(1, round(width / shrink)), max(1, round(height / shrink)))
        image = cv2.resize(cv2.resize(image, small), (width, height))
    if rng.random() < 0.2:
        amount = rng.uniform(0.4, 1.5)
        image = cv2.addWeighted(image, 1 + amount, cv2.blur(image, (5, 5)), -amount, 0)
    if rng.random() < 0.55:
        gain = log_uniform(rng, 1.5, 12) / _NOISE_SPREAD
        image = cv2.addWeighted(image, 1, _noise(rng, width, height), gain, -128 * gain)
    if rng.random() < 0.55:
        compressed = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 90))])[1]
        image = np.asarray(cv2.imdecode(compressed, cv2.IMREAD_COLOR))
    return image


def _streak(rng: np.random.Generator, length: float) -> np.ndarray:
    """A motion-blur kernel. Cameras mostly pan, so level streaks are the commonest."""
    angle = rng.normal(0, 0.3) if rng.random() < 0.5 else rng.uniform(0, np.pi)
    y, x = np.mgrid[-4:5, -4:5]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    kernel = np.clip(length / 2 + 0.5 - abs(along), 0, 1) * np.clip(1 - abs(across), 0, 1)
    return (kernel / kernel.sum()).astype(np.float32)


@cache
def _noise_sheet() -> np.ndarray:
    grain = np.random.default_rng(0).normal(0, _NOISE_SPREAD, (_NOISE_SIDE, _NOISE_SIDE, 4))
    return (128 + 0.8 * grain[..., 3:] + 0.6 * grain[..., :3]).clip(0, 255).astype(np.uint8)


def _noise(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Fine or coarse grain around 128, cut from one sheet because drawing it afresh is slow."""
    coarseness = log_uniform(rng, 1, 2.5)
    rows, columns = (min(int(side / coarseness) + 1, _NOISE_SIDE) for side in (height, width))
    top, left = (int(rng.integers(_NOISE_SIDE - side + 1)) for side in (rows, columns))
    return cv2.resize(_noise_sheet()[top : top + rows, left : left + columns], (width, height))
