"""What lies behind the words: photographs, plain grounds, and patterns that are easily taken for text."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from spotting.errors import ImageError, SpotError
from spotting.geometry.boxes import rotation, scaling, translation
from spotting.geometry.resampling import halved
from spotting.io import files, images
from spotting.synth.chance import colour, log_uniform, pick

_LONGEST_SIDE = 640


class Backgrounds:
    """Draws grounds at random. Photographs should hold no text, since it would be learned as background."""

    def __init__(self, folders: Sequence[str] = ()) -> None:
        self._photographs = [entry.path for folder in folders for entry in files.list_images(folder)[0]]
        if folders and not self._photographs:
            raise SpotError(f"{', '.join(folders)}: no background images")

    def draw(self, rng: np.random.Generator, width: int, height: int) -> np.ndarray:
        photograph = self._photograph(rng) if self._photographs and rng.random() < 0.55 else None
        if photograph is not None:
            image = _cover(rng, photograph, width, height, max(width, height) / max(photograph.shape) * 0.7)
        else:
            image = _wash(rng, width, height)
        if rng.random() < 0.3:
            pattern = _cover(rng, _tile(rng), width, height, 0.35)
            left, top = int(rng.integers(width // 2 + 1)), int(rng.integers(height // 2 + 1))
            part = np.s_[:, :] if rng.random() < 0.3 else np.s_[top : top + height // 2, left : left + width // 2]
            image[part] = cv2.addWeighted(image[part], 0.25, pattern[part], 0.75, 0)
        if rng.random() < 0.5:
            _scatter_shapes(rng, image, int(rng.integers(2, 25)))
        return image

    def _photograph(self, rng: np.random.Generator) -> np.ndarray | None:
        try:
            return _decoded(pick(rng, self._photographs))
        except ImageError:
            return None


@lru_cache(maxsize=2048)
def _decoded(location: str) -> np.ndarray:
    """Reduced, so that many can be kept: decoding would take longer than the rest of a small scene."""
    photograph = images.decode(images.fetch(location))
    while max(photograph.shape) > _LONGEST_SIDE:
        photograph = halved(photograph)
    return photograph


def paper(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """A page or a screen: mostly near white, and now and then dark or coloured."""
    kind = rng.random()
    brightness = rng.uniform(235, 262) if kind < 0.6 else rng.uniform(170, 240) if kind < 0.8 else rng.uniform(0, 150)
    tint = colour(rng, brightness) if kind > 0.5 else np.full(3, min(brightness, 255))
    return cv2.resize(tint.astype(np.uint8)[None, None], (width, height))


def _cover(rng: np.random.Generator, picture: np.ndarray, width: int, height: int, least_scale: float) -> np.ndarray:
    """Fill a canvas with a picture, turned, enlarged and mirrored at its edges."""
    scale = least_scale * log_uniform(rng, 1, 3.5)
    angle = rng.uniform(0, 360) if rng.random() < 0.5 else rng.normal(0, 3)
    centre = rng.uniform(0.3, 0.7, 2) * picture.shape[1::-1]
    matrix = translation(width / 2, height / 2) @ rotation(angle) @ scaling(scale, scale) @ translation(*-centre)
    return cv2.warpAffine(picture, matrix[:2], (width, height), borderMode=cv2.BORDER_REFLECT)


def _wash(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Paper, paint, or clouds of colour at several scales."""
    base = colour(rng, rng.uniform(225, 255) if rng.random() < 0.3 else rng.uniform(0, 255))
    wash = np.tile(base.astype(np.float32), (2, 2, 1))
    strength, decay = pick(rng, (0, 4, 12, 35)), rng.uniform(0.4, 1)
    for level, knots in enumerate((3, 9, 32, 128)):
        grain = rng.standard_normal((knots, knots, 3 if level < 2 else 1), np.float32)
        wash = cv2.resize(wash, (knots, knots)) + grain * np.float32(strength * decay**level)
    return cv2.resize(wash.clip(0, 255).astype(np.uint8), (width, height))


def _tile(rng: np.random.Generator) -> np.ndarray:
    """Bricks, railings, windows or a repeated ornament."""
    width, height = (int(log_uniform(rng, 12, 80)) for _ in range(2))
    cell = _wash(rng, width, height)
    line, thickness = colour(rng, rng.uniform(0, 255)), int(rng.integers(1, 7))
    if rng.random() < 0.7:
        cell[:, :thickness] = line
    if rng.random() < 0.7:
        cell[:thickness] = line
    if rng.random() < 0.4:
        _scatter_shapes(rng, cell, int(rng.integers(1, 4)))
    courses = np.vstack([cell, np.roll(cell, pick(rng, (0, width // 2)), axis=1)])
    tiled = np.tile(courses, (200 // height + 1, 400 // width + 1, 1))
    return cv2.addWeighted(tiled, 0.75, _wash(rng, *tiled.shape[1::-1]), 0.25, 0)


def _scatter_shapes(rng: np.random.Generator, image: np.ndarray, count: int) -> None:
    height, width = image.shape[:2]
    for _ in range(count):
        centre, reach = rng.random(2) * (width, height), log_uniform(rng, 0.02, 0.6) * max(width, height)
        ink, thickness, kind = colour(rng, rng.uniform(0, 255)).tolist(), pick(rng, (1, 1, 2, 3, 6)), rng.random()
        points = (centre + rng.uniform(-reach, reach, (int(rng.integers(2, 6)), 2))).astype(np.int32)
        if kind < 0.4:
            cv2.polylines(image, [points], False, ink, thickness, cv2.LINE_AA)
        elif kind < 0.55:
            cv2.fillPoly(image, [points], ink, cv2.LINE_AA)
        elif kind < 0.8:
            cv2.rectangle(image, points[0].tolist(), points[1].tolist(), ink, pick(rng, (thickness, -1)))
        else:
            radii = (rng.uniform(0.3, 0.7, 2) * reach).astype(int).tolist()
            cv2.ellipse(image, points[0].tolist(), radii, 0, 0, 360, ink, pick(rng, (thickness, -1)), cv2.LINE_AA)
