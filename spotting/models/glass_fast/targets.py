"""Training targets. See `layout` for the fields."""

import cv2
import numpy as np

from spotting import outlines
from spotting.models import Batch, ctc
from spotting.models.glass_fast import layout
from spotting.models.glass_fast.layout import CELL
from spotting.scenes import Scene

_ANCHORS = 16  # cells of each word whose boxes are trained, so that small words count as much as large ones
_MOST_TO_READ = 48  # from one scene in one batch, so that a page in one font does not fill it
_SHRINK, _THINNEST_CORE = 0.3, 4.0
_SUBPIXEL_BITS = 3


def targets(scenes: list[Scene], charset: str, rng: np.random.Generator) -> Batch:
    """For B scenes of one size, with h x w cells:

    core, weight     (B, h, w): how much of each cell is core, of 255, and how much it counts, of 100
    anchors, boxes   (P, 3) scene, row and column of some core cells, and their fields (P, FIELDS)
    words.*          outlines, owners, classes and lengths of what to read; a place without text has length 0
    """
    size = scenes[0].image.shape[1::-1]
    maps, found, to_read, texts = [], [], [], []
    for scene in scenes:
        regions, ignored = scene.outlines(), np.array([label.ignore for label in scene.labels], bool)
        maps.append(_maps(regions[~ignored], regions[ignored], size))
        found.append(regions[~ignored])
        legible = rng.permutation(np.flatnonzero(~ignored & scene.whole_words()))[:_MOST_TO_READ]
        blanks = _blank_places(regions, size, rng)
        to_read.append(np.concatenate([regions[legible], blanks]))
        texts += [scene.labels[index].text for index in legible] + [""] * len(blanks)
    anchors, boxes = _anchors(np.concatenate(found), _owners(found), size, rng)
    classes, lengths = ctc.encode(texts, charset)
    known = lengths >= 0
    return {
        "core": np.stack([core for core, _ in maps]),
        "weight": np.stack([weight for _, weight in maps]),
        "anchors": anchors,
        "boxes": boxes,
        "words.outlines": np.concatenate(to_read)[known],
        "words.owners": _owners(to_read)[known],
        "words.classes": classes[known],
        "words.lengths": lengths[known],
    }


def _owners(groups: list[np.ndarray]) -> np.ndarray:
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])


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
    ends, sides = _core_margins(words)
    cores = np.zeros(size[::-1], np.uint8)
    _fill(cores, outlines.grown(words, -np.stack([ends, ends, sides, sides], 1)), 255, 1)
    core = cv2.resize(cores, cells, interpolation=cv2.INTER_AREA)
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


def _blank_places(words: np.ndarray, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Up to one word-shaped place that touches no word. The reader learns to read nothing there."""
    extent = np.exp(rng.uniform(2.5, 4.2)) * np.array([rng.uniform(0.8, 5), 1])
    low = rng.random((8 * (rng.random() < 0.6 or not len(words)), 1, 2)) * np.maximum(np.array(size) - extent, 0)
    apart = ((low > words.max((1, 2))) | (low + extent < words.min((1, 2)))).any(2).all(1)
    return outlines.from_polygons(list(low[apart][:1] + extent * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])))
