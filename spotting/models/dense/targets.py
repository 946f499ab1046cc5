"""Training targets. See `layout` for the fields."""

import cv2
import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.models import Batch
from spotting.models.dense import layout
from spotting.models.dense.layout import CELL
from spotting.models.word_targets import owners_of

_ANCHORS = 16  # cells of each word whose boxes are trained, so that small words count as much as large ones
_SHRINK, _THINNEST_CORE = 0.3, 4.0
_SUBPIXEL_BITS = 3


def detection_targets(scenes: list[Scene], rng: np.random.Generator) -> Batch:
    """For B scenes of one size, with h x w cells:

    core, weight     (B, h, w): how much of each cell is core, of 255, and how much it counts, of 100
    anchors, boxes   (P, 3) scene, row and column of some core cells, and their fields (P, FIELDS)
    """
    size, maps, found = scenes[0].image.shape[1::-1], [], []
    for scene in scenes:
        # A label with spaces is a line, and does not say where its words are.
        is_line = np.array([" " in label.text.strip() for label in scene.labels], bool)
        regions, ignored = scene.outlines(), scene.ignored() | is_line
        maps.append(_maps(regions[~ignored], regions[ignored], size))
        found.append(regions[~ignored])
    anchors, boxes = _anchors(np.concatenate(found), owners_of(found), size, rng)
    core, weight = map(np.stack, zip(*maps, strict=True))
    return {"core": core, "weight": weight, "anchors": anchors, "boxes": boxes}


def cores(regions: np.ndarray) -> np.ndarray:
    """The outlines shrunk to their centre-line regions."""
    ends, sides = _core_margins(regions)
    return outlines.grown(regions, -np.stack([ends, ends, sides, sides], 1))


def _core_margins(regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far inside each word its core lies, in word heights: at the ends, and at the top and bottom."""
    lengths, heights = outlines.sizes(regions)
    ends = np.minimum(_SHRINK * np.minimum(lengths, heights), np.maximum(lengths - _THINNEST_CORE, 0) / 2)
    sides = np.minimum(_SHRINK * heights, np.maximum(heights - _THINNEST_CORE, 0) / 2)
    return ends / heights, sides / heights


def _fill(canvas: np.ndarray, regions: np.ndarray, values: np.ndarray | int, scale: float) -> None:
    polygons = ((outlines.to_polygons(regions) * scale - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    for polygon, value in zip(polygons, np.broadcast_to(values, len(regions)).tolist(), strict=True):
        cv2.fillPoly(canvas, [polygon], value, shift=_SUBPIXEL_BITS)


def _maps(words: np.ndarray, ignored: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    cells = (size[0] // CELL, size[1] // CELL)
    filled = np.zeros(size[::-1], np.uint8)
    _fill(filled, cores(words), 255, 1)
    core = cv2.resize(filled, cells, interpolation=cv2.INTER_AREA)
    weight = np.full_like(core, 100)
    _fill(weight, ignored, 0, 1 / CELL)
    # A large word has many cells, and would otherwise drown the small ones. The gaps between words count too.
    emphasis = np.clip(100 * (30 / outlines.sizes(words)[1]) ** 1.2, 15, 250).round()
    _fill(weight, outlines.grown(words, np.array([0.25, 0.25, 0, 0])), emphasis, 1 / CELL)
    return core, weight


def _anchors(
    words: np.ndarray, owners: np.ndarray, size: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    count = len(words)
    lengths, heights = (part[:, None] for part in outlines.sizes(words))
    ends, sides = (part[:, None] * 0.9 for part in _core_margins(words))
    # Half the anchors lie near the ends, since those cells fix where the word stops.
    first = ends * heights / lengths
    stretch = np.where(np.arange(_ANCHORS) % 2, 0.5 - first, np.minimum(0.5 - first, heights / lengths))
    u = first + stretch * rng.random((count, _ANCHORS))
    u = np.where(rng.random(u.shape) < 0.5, u, 1 - u)
    v = sides + (1 - 2 * sides) * rng.random(u.shape)

    top, bottom = (outlines.rib_weights(u) @ words[:, edge] for edge in (0, 1))  # (words, anchors, 2)
    tangent = (outlines.rib_weights(u + 0.06) - outlines.rib_weights(u - 0.06)) @ words.mean(1)
    tangent /= np.linalg.norm(tangent, axis=-1, keepdims=True) + 1e-6
    normal, rib = np.stack([-tangent[..., 1], tangent[..., 0]], -1), bottom - top
    height = np.maximum((rib * normal).sum(-1), 1)
    slant = (rib * tangent).sum(-1) / height
    cells = np.floor((top + v[..., None] * rib) / CELL)
    away = (cells + 0.5) * CELL - (top + bottom) / 2
    below = (away * normal).sum(-1)
    along = u * lengths + (away * tangent).sum(-1) - below * slant

    boxes = np.ones((count, _ANCHORS, layout.FIELDS), np.float32)
    boxes[..., layout.OFFSET] = -rib * (below / height**2)[..., None]
    boxes[..., layout.LOG_HEIGHT] = np.log(height / layout.BASE_HEIGHT)
    boxes[..., layout.REACH] = np.minimum(np.minimum(along, lengths - along) / height, layout.MAX_REACH)
    boxes[..., layout.SLANT] = slant.clip(-1, 1)
    boxes[..., layout.AXIS] = np.stack([tangent[..., 0] ** 2 - tangent[..., 1] ** 2, 2 * tangent.prod(-1)], -1)
    boxes[..., layout.DIRECTION] = tangent
    inside = ((cells >= 0) & (cells < np.array(size) // CELL)).all(-1) & (height > 2)
    anchors = np.stack([np.broadcast_to(owners[:, None], u.shape), cells[..., 1], cells[..., 0]], -1)
    return anchors[inside].astype(np.int64), boxes[inside]
