"""What a camera, a scanner or a screenshot does to a picture."""

from functools import cache

import cv2
import numpy as np

from spotting.synth.chance import log_uniform, pick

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
    return _compressed(image, rng.uniform(25, 90)) if rng.random() < 0.55 else image


def copied(rng: np.random.Generator, image: np.ndarray, small_text: float) -> np.ndarray:
    """A page or a screen as a lake holds it: captured, photographed, scanned or faxed."""
    kind = rng.random()
    if kind < 0.25:
        return _compressed(image, rng.uniform(40, 95)) if rng.random() < 0.4 else image
    if kind < 0.3:
        # Screens smooth text with their red and blue stripes.
        red = cv2.filter2D(image[..., 0], -1, np.array([[0.3, 0.7, 0]]))
        blue = cv2.filter2D(image[..., 2], -1, np.array([[0, 0.7, 0.3]]))
        return np.dstack([red, image[..., 1], blue])
    return photographed(rng, image, small_text) if kind < 0.55 else _scanned(rng, image, small_text)


def _scanned(rng: np.random.Generator, image: np.ndarray, small_text: float) -> np.ndarray:
    """Ink spreads or breaks up, and is cut at a threshold, on a grid that may be finer than the picture's."""
    height, width = image.shape[:2]
    fineness = float(np.clip(log_uniform(rng, 13, 28) / small_text, 0.6, 3))
    size = round(width * fineness), round(height * fineness)
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_CUBIC)
    darkest, lightest, _, _ = cv2.minMaxLoc(grey)
    contrast = max(lightest - darkest, 60)
    grey = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.3, 0.9))
    gain = contrast * rng.uniform(0.01, 0.11) / _NOISE_SPREAD
    grey = cv2.addWeighted(grey, 1, cv2.cvtColor(_noise(rng, *size), cv2.COLOR_RGB2GRAY), gain, -128 * gain)
    # The threshold lies nearer the paper than the ink, or thin strokes would go.
    depth = contrast * rng.uniform(0.22, 0.5)
    threshold = lightest - depth if grey.mean() > (darkest + lightest) / 2 else darkest + depth
    steepness = 255 / contrast * pick(rng, (1.5, 3, 30, 30))
    grey = cv2.addWeighted(grey, steepness, grey, 0, 128 - steepness * threshold)
    for x, y in (rng.random((int(size[0] * size[1] * pick(rng, (0, 0, 2e-5, 2e-4))), 2)) * size).astype(int).tolist():
        grey[y : y + 1 + x % 3, x : x + 1 + y % 3] = 0
    shrinking = cv2.INTER_AREA if fineness > 1 and rng.random() < 0.8 else cv2.INTER_LINEAR
    image = cv2.cvtColor(cv2.resize(grey, (width, height), interpolation=shrinking), cv2.COLOR_GRAY2RGB)
    return _compressed(image, rng.uniform(35, 95)) if rng.random() < 0.4 else image


def _compressed(image: np.ndarray, quality: float) -> np.ndarray:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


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
