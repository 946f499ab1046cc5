"""Word outlines: one fixed-size form for straight and curved words, so that many are handled at once.

Outlines are an array (N words, 2 edges, RIBS, 2): the top edge and the bottom edge, both in reading order.
Within a word, `u` runs from 0 at its start to 1 at its end, and `v` from 0 at its top to 1 at its bottom.
"""

from functools import cache
from typing import Any

import numpy as np

from spotting.geometry.boxes import long_sides

RIBS = 9
_EVEN = np.linspace(0, 1, RIBS)


def from_polygons(polygons: list[np.ndarray]) -> np.ndarray:
    outlines = np.empty((len(polygons), 2, RIBS, 2), np.float32)
    quads = [index for index, polygon in enumerate(polygons) if len(polygon) == 4]
    if quads:
        outlines[quads] = from_quads(np.array([polygons[index] for index in quads]))
    for index, polygon in enumerate(polygons):
        if len(polygon) != 4:
            outlines[index] = [_spread_evenly(side) for side in long_sides(polygon)]
    return outlines


def from_quads(quads: np.ndarray) -> np.ndarray:
    """From each word's four corners, (N, 4, 2)."""
    return (np.stack([1 - _EVEN, _EVEN], 1) @ quads[:, [[0, 1], [3, 2]]]).astype(np.float32)


def corners(outlines: np.ndarray) -> np.ndarray:
    """(N, 4, 2), in a polygon's order."""
    return outlines[:, [0, 0, 1, 1], [0, -1, -1, 0]]


def _spread_evenly(line: np.ndarray) -> np.ndarray:
    distance = np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
    return np.stack([np.interp(_EVEN * distance[-1], distance, line[:, axis]) for axis in (0, 1)], 1)


def to_polygons(outlines: np.ndarray) -> np.ndarray:
    """(N, 2 * RIBS, 2)."""
    return np.concatenate([outlines[:, 0], outlines[:, 1, ::-1]], 1)


def sizes(outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's length along its centre line, and its mean height; neither is under one pixel."""
    centres, ribs = (outlines[:, 0] + outlines[:, 1]) / 2, outlines[:, 1] - outlines[:, 0]
    steps = centres[:, 1:] - centres[:, :-1]
    lengths, heights = np.hypot(steps[..., 0], steps[..., 1]).sum(1), np.hypot(ribs[..., 0], ribs[..., 1]).sum(1) / RIBS
    return np.maximum(lengths, 1), np.maximum(heights, 1)


def turned(outlines: np.ndarray) -> np.ndarray:
    """The same regions, read upside down."""
    return outlines[:, ::-1, ::-1]


def rib_weights(u: np.ndarray) -> np.ndarray:
    """(..., RIBS): the mix of ribs that lies at each `u`. Past the ends, the word runs straight on."""
    position = u[..., None] * (RIBS - 1)
    left = np.clip(np.floor(position), 0, RIBS - 2)
    ribs = np.arange(RIBS)
    return ((ribs == left) * (left + 1 - position) + (ribs == left + 1) * (position - left)).astype(np.float32)


def grown(outlines: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Move each word's start, end, top and bottom outwards by `margins`, (N, 4) or (4,), in word heights."""
    lengths, heights = sizes(outlines)
    start, end, top, bottom = np.broadcast_to(margins, (len(outlines), 4)).T
    along = (_EVEN * (start + end)[:, None] - start[:, None]) * (heights / lengths)[:, None] + _EVEN
    edges = rib_weights(along)[:, None] @ outlines
    outwards = np.stack([-top, bottom], 1)[:, :, None, None]
    return (edges + outwards * (edges[:, 1:] - edges[:, :1])).astype(np.float32)


def part(outline: np.ndarray, start: float, end: float, top: float, bottom: float) -> np.ndarray:
    """The outline of one word's stretch from `u` = start to end, and from `v` = top to bottom."""
    upper, lower = rib_weights(start + (end - start) * _EVEN) @ outline
    return np.stack([upper + top * (lower - upper), upper + bottom * (lower - upper)]).astype(np.float32)


def misplaced(regions: np.ndarray, margins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Grown by `margins`, and as imperfect as a detector's."""
    count = len(regions)
    roughness = rng.uniform(0.3, 1.4, (count, 1))
    slack = np.maximum(rng.normal(0, (0.12, 0.12, 0.08, 0.08), (count, 4)) * roughness, (-0.25, -0.25, -0.17, -0.17))
    regions = grown(regions, margins + slack)
    down = regions[:, 1] - regions[:, 0]  # (N, RIBS, 2)
    along = np.stack([down[..., 1], -down[..., 0]], -1)
    position = np.linspace(-1, 1, RIBS)
    tilt, bow, taper, lean = (rng.normal(0, spread, (count, 1)) * roughness for spread in (0.06, 0.07, 0.04, 0.08))
    ripple = rng.normal(0, 0.025, (2, count, RIBS)) * roughness
    drift = (tilt * position + bow * (position**2 - 0.4) + ripple[0])[..., None] * down + ripple[1][..., None] * along
    twist = (taper * position)[..., None] * down + lean[..., None] * along
    return (regions + np.stack([drift - twist, drift + twist], 1)).astype(np.float32)


@cache
def grid_weights(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The mix of edges for each row, (height, 2), and of ribs for each column, (width, RIBS), of a crop."""
    v = (np.arange(height, dtype=np.float32) + 0.5) / height
    return np.stack([1 - v, v], 1), rib_weights((np.arange(width) + 0.5) / width)


def sampling_grid(outlines: Any, rows: Any, columns: Any) -> Any:
    """(N, height, width, 2): where each pixel of the straightened words lies. Takes arrays or tensors."""
    count, width = len(outlines), len(columns)
    return (rows @ (columns @ outlines).reshape(count, 2, width * 2)).reshape(count, len(rows), width, 2)


def pyramid_levels(outlines: np.ndarray, height: int) -> np.ndarray:
    """How many times to halve the image before cutting each word at `height`, so that no stroke is stepped over."""
    return np.clip(np.floor(np.log2(sizes(outlines)[1] / height) + 0.3), 0, 6).astype(np.int64)
