"""Training views of whole images, resized and turned as in the papers, and a scene's labels in any view."""

from dataclasses import replace

import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import rotation, scaling, translation, upright
from spotting.geometry.resampling import warp
from spotting.synth.chance import pick
from spotting.training.recipe import Recipe

_SIZE_MULTIPLE = 32
_GLASS_SHORT_SIDE, _MANGO_LONG_SIDE = 800 / 1200, 720 / 1800  # the least, as shares of the longest side
_MANGO_TILT = 15.0  # degrees either way
_QUARTER_TURNS = (90, 90, 270, 270, 180)  # with GLASS's odds


def whole_views(scenes: list[Scene], rng: np.random.Generator, recipe: Recipe) -> list[Scene]:
    """Each scene whole, padded to the largest. They share their size and quarter turn, so that little is padding."""
    is_mango = recipe.views == "mango"
    side = recipe.image_size * rng.uniform(_MANGO_LONG_SIDE if is_mango else _GLASS_SHORT_SIDE, 1)
    turn = pick(rng, _QUARTER_TURNS) if rng.random() < recipe.turned_share else 0

    extents = np.array([scene.image.shape[1::-1] for scene in scenes], np.float64)  # (B, 2): width and height
    long, short = extents.max(1), extents.min(1)
    scales = side / long if is_mango else np.minimum(side / short, recipe.image_size / long)
    sizes = (extents[:, ::-1] if turn % 180 else extents) * scales[:, None]
    width, height = (np.ceil(sizes.max(0).round(3) / _SIZE_MULTIPLE).astype(int) * _SIZE_MULTIPLE).tolist()

    views = []
    for scene, extent, size, scale in zip(scenes, extents, sizes, scales.tolist(), strict=True):
        angle = turn + is_mango * rng.uniform(-_MANGO_TILT, _MANGO_TILT)
        matrix = translation(*size / 2) @ rotation(angle) @ scaling(scale, scale) @ translation(*-extent / 2)
        views.append(warped(scene, matrix, scale, (width, height)))
    return views


def warped(scene: Scene, matrix: np.ndarray, scale: float, size: tuple[int, int]) -> Scene:
    """The scene through a homography that enlarges about `scale` times, with the labels that still show."""
    # Text that is known to be somewhere, but not where, makes the whole image unfit to learn background from.
    everywhere = Label("", upright((0, 0), scene.image.shape[1::-1]), ignore=True)
    labels = [(everywhere if label.polygon is None else label).mapped(matrix) for label in scene.labels]
    view = Scene(warp(scene.image, matrix, scale, size), labels)
    regions = view.outlines()
    lengths, heights = outlines.sizes(regions)
    shows = ((regions.max((1, 2)) > 0) & (regions.min((1, 2)) < size)).all(1)
    view.labels = [
        replace(label, ignore=label.ignore or not label.can_be_read(length, height))
        for label, length, height, visible in zip(labels, lengths, heights, shows, strict=True)
        if visible
    ]
    return view
