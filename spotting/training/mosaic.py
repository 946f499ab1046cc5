"""Packs the surroundings of many words into one picture, so that a step spends its time on text."""

import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import RotatedBox, transform, translation
from spotting.geometry.packing import packed
from spotting.geometry.resampling import warp
from spotting.synth.camera import photographed
from spotting.synth.chance import log_uniform, pose

_WIDTH = 512
_MOST_ENLARGED, _LEVEL = 2.2, 30


def mosaic(stored: list[Scene], rendered: list[Scene], words: int, rng: np.random.Generator) -> Scene:
    """Up to that many words, taken from each scene in turn, near level and about as high as when they are read."""
    candidates = []
    for scene in (*stored, *rendered):
        if all(label.polygon is not None for label in scene.labels):
            whole = rng.permutation(np.flatnonzero(~scene.ignored() & scene.whole_words())).tolist()
            candidates += [(rank, scene, scene.labels[index]) for rank, index in enumerate(whole)]
    chosen = sorted(candidates, key=lambda candidate: candidate[0])[:words]
    tiles = [tile for _, scene, label in chosen if (tile := _tile(scene.image, label, rng))]
    tiles = tiles or [Scene(np.zeros((64, 64, 3), np.uint8), [])]
    places, (width, height) = packed(np.array([tile.image.shape[1::-1] for tile in tiles]), _WIDTH)
    picture, labels = np.full((height, width, 3), 128, np.uint8), []
    for tile, (x, y) in zip(tiles, places.tolist(), strict=True):
        picture[y : y + tile.image.shape[0], x : x + tile.image.shape[1]] = tile.image
        labels += [label.mapped(translation(x, y)) for label in tile.labels]
    return Scene(picture, labels)


def _tile(image: np.ndarray, label: Label, rng: np.random.Generator) -> Scene | None:
    assert label.polygon is not None
    length, height = (float(side[0]) for side in outlines.sizes(outlines.from_polygons([label.polygon])))
    if not label.can_be_read(length, height):
        return None
    wanted = log_uniform(rng, 19, 38) if rng.random() < 0.94 else log_uniform(rng, 38, 76)
    scale, angle = min(wanted / height, _MOST_ENLARGED, 0.75 * _WIDTH / length), RotatedBox.around(label.polygon).angle
    matrix = pose(rng, scale, rng.normal(0, 3) + (0 if abs(angle) < _LEVEL else rng.normal(0, 10) - angle))
    corners, margins = transform(label.polygon, matrix), rng.uniform((6, 3), (18, 10), (2, 2))
    low, high = corners.min(0) - margins[0], corners.max(0) + margins[1]
    matrix, size = translation(*-low) @ matrix, np.minimum(high - low, _WIDTH).astype(int).tolist()
    picture = warp(image, matrix, scale, size)
    # The word's neighbours are in view, but are not labelled: a mosaic teaches reading, not finding.
    return Scene(photographed(rng, picture, 12) if rng.random() < 0.3 else picture, [label.mapped(matrix)])
