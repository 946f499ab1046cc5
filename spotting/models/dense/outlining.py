"""The outline head: joins the boxes of a core's cells into one word's outline. All words are fitted at once.

Points and directions are complex numbers, x + iy.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from spotting.geometry.boxes import upright
from spotting.geometry.outlines import RIBS, corners, from_quads, to_polygons
from spotting.models.dense import layout
from spotting.models.dense.layout import CELL
from spotting.results import Word

_CORE_LOGIT = -0.5
_LEAST_PEAK = 0.55
_LEAST_BOW = 0.12  # in word heights; a word that bends less is straight
_UPRIGHT = 4.0  # logit
_POWERS = np.arange(4)
_STIFFNESS = np.diag([1e-6, 1e-4, 2e-3, 2e-2])


@dataclass(frozen=True, slots=True)
class Found:
    outlines: np.ndarray  # (N, 2, RIBS, 2)
    curved: np.ndarray  # (N,)
    scores: np.ndarray  # (N,) mean chance of being core
    certainty: np.ndarray  # (N,) logit that the word reads this way and not upside down

    def __getitem__(self, chosen: np.ndarray) -> "Found":
        return Found(self.outlines[chosen], self.curved[chosen], self.scores[chosen], self.certainty[chosen])

    @classmethod
    def joined(cls, several: "list[Found]") -> "Found":
        return cls(
            *(np.concatenate([getattr(found, part.name) for found in several]) for part in dataclasses.fields(cls))
        )

    @classmethod
    def whole(cls, width: int, height: int) -> "Found":
        """A picture that is one word or line, and most likely upright."""
        quad = upright((0, 0), (width, height))[None]
        return cls(from_quads(quad), np.zeros(1, bool), np.ones(1), np.full(1, _UPRIGHT))


def as_words(texts: Sequence[str], scores: np.ndarray, regions: np.ndarray, curved: np.ndarray) -> list[Word]:
    """A straight word's polygon is its four corners."""
    words = dict[int, Word]()
    for chosen, points in ((~curved, corners(regions)), (curved, to_polygons(regions))):
        if indices := np.flatnonzero(chosen).tolist():
            made = Word.many([texts[index] for index in indices], scores[chosen], points[chosen])
            words |= dict(zip(indices, made, strict=True))
    return [words[index] for index in range(len(texts))]


class _Cores:
    """The P cells of N cores, sorted by core."""

    def __init__(self, owners: np.ndarray, chances: np.ndarray) -> None:
        self.owners, self.chances = owners, chances
        self.starts = np.flatnonzero(np.diff(owners, prepend=-1))

    def mean(self, values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        weights = (self.chances**2 * weights).reshape(-1, *[1] * (values.ndim - 1))
        return np.add.reduceat(values * weights, self.starts) / np.add.reduceat(weights, self.starts)

    def largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.starts)


def find_outlines(fields: np.ndarray) -> Found:
    """`fields` is the detector's output for one image, (h, w, 2 * 2 * FIELDS). A connected core is one word."""
    cells = fields.reshape(*fields.shape[:2], 2, 2, layout.FIELDS)
    is_core = layout.field_map(fields, layout.CORE) > _CORE_LOGIT
    labels = cv2.connectedComponents(is_core.view(np.uint8), connectivity=4)[1].ravel()
    places = np.flatnonzero(is_core)
    if not len(places):
        return Found(np.zeros((0, 2, RIBS, 2), np.float32), np.zeros(0, bool), np.zeros(0), np.zeros(0))
    places = places[np.argsort(labels[places], kind="stable")]
    rows, columns = np.divmod(places, is_core.shape[1])
    boxes = cells[rows // 2, columns // 2, rows % 2, columns % 2].astype(np.float64)
    cores = _Cores(labels[places] - 1, 1 / (1 + np.exp(-boxes[:, layout.CORE])))
    found = _fit(cores, (columns + 0.5 + 1j * (rows + 0.5)) * CELL, boxes)
    return found[cores.largest(cores.chances) > _LEAST_PEAK]


class _Frames(NamedTuple):
    """Each of N words' own coordinates: from its middle, along the way that it reads, in units of its height."""

    middle: np.ndarray
    heading: np.ndarray  # of unit length
    height: np.ndarray
    certainty: np.ndarray  # logit that it reads along `heading`


def _fit(cores: _Cores, positions: np.ndarray, boxes: np.ndarray) -> Found:
    """From the `positions` (P,) of cells and the `boxes` (P, FIELDS) that they predict."""
    owners = cores.owners
    heights = layout.BASE_HEIGHT * np.exp(boxes[:, layout.LOG_HEIGHT].clip(-2, 4))
    centres = positions + _complex(boxes, layout.OFFSET) * heights
    frames = _frames(cores, boxes, centres, heights)

    # What each cell says, in its word's frame: (P,) each.
    to_frame = frames.heading.conj()[owners]
    points = (centres - frames.middle[owners]) / frames.height[owners] * to_frame
    angles = np.angle(_complex(boxes, layout.AXIS) * to_frame**2) / 2
    slopes = np.tan(angles.clip(-1.25, 1.25))
    relative_heights = heights / frames.height[owners]
    reaches = boxes[:, layout.REACH].clip(0, layout.MAX_REACH) * relative_heights / np.sqrt(1 + slopes**2)

    # At each rib of each word: (N, RIBS) each.
    start, end = -_far_end(cores, -points.real, reaches), _far_end(cores, points.real, reaches)
    along = np.linspace(start, end, RIBS, axis=1)
    line, tangents, curved = _straight_unless_bowed(*_centre_line(cores, points, slopes, along))
    taper = cores.mean(points.real * (relative_heights - 1)) / (cores.mean(points.real**2) + 0.2)
    rib_lengths = (1 + taper[:, None] * along).clip(0.5, 1.5)
    slant = cores.mean(boxes[:, layout.SLANT]).clip(-1, 1)
    ribs = tangents / np.abs(tangents) * (1j + slant[:, None]) * rib_lengths

    edges = np.stack([line - ribs / 2, line + ribs / 2], 1)  # (N, top and bottom, RIBS)
    edges = edges * (frames.heading * frames.height)[:, None, None] + frames.middle[:, None, None]
    outlines = np.stack([edges.real, edges.imag], -1).astype(np.float32)
    return Found(outlines, curved, cores.mean(cores.chances), frames.certainty)


def _complex(boxes: np.ndarray, pair: slice) -> np.ndarray:
    # Not as a product with (1, 1j), which wakes the BLAS library's threads and leaves them spinning.
    return boxes[:, pair].view(np.complex128)[:, 0]


def _frames(cores: _Cores, boxes: np.ndarray, centres: np.ndarray, heights: np.ndarray) -> _Frames:
    height, middle = cores.mean(heights), cores.mean(centres)
    # A short word's axis comes from its cells' angles, a long one's from how they lie. Both are at twice the angle.
    spread = (centres - middle[cores.owners]) / height[cores.owners]
    doubled_axis = cores.mean(_complex(boxes, layout.AXIS) + spread**2)
    axis = np.exp(0.5j * np.angle(doubled_axis))
    agreement = cores.mean((_complex(boxes, layout.DIRECTION) * axis.conj()[cores.owners]).real)
    return _Frames(middle, np.where(agreement < 0, -axis, axis), height, np.abs(agreement))


def _centre_line(
    cores: _Cores, points: np.ndarray, slopes: np.ndarray, along: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points and tangents (N, RIBS) at `along`, of the least-squares cubic through the cells' points and slopes."""
    extent = np.maximum(cores.largest(np.abs(points.real)), 1.0)  # (N,); scales x to about -1 to 1
    trust = 1 / (1 + slopes**2)  # a steep slope says little
    values, gradients = _cubic_terms(points.real / extent[cores.owners])  # (P, 4)
    gradients = gradients * (trust / extent[cores.owners])[:, None]
    gram = cores.mean(values[:, :, None] * values[:, None] + gradients[:, :, None] * gradients[:, None])  # (N, 4, 4)
    moments = cores.mean(values * points.imag[:, None] + gradients * (slopes * trust)[:, None])  # (N, 4)
    coefficients = np.linalg.solve(gram + _STIFFNESS / extent[:, None, None] ** 2, moments[..., None])

    values, gradients = _cubic_terms(along / extent[:, None])  # (N, RIBS, 4)
    line = along + 1j * (values @ coefficients)[..., 0]
    tangents = 1 + 1j * (gradients @ coefficients)[..., 0] / extent[:, None]
    return line, tangents


def _straight_unless_bowed(line: np.ndarray, tangents: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same, with slight bends taken out, and which words are curved, (N,)."""
    chord = np.linspace(line[:, 0], line[:, -1], RIBS, axis=1)
    curved = np.abs(line - chord).max(1) > _LEAST_BOW
    straight = chord + (line - chord).mean(1, keepdims=True)
    line = np.where(curved[:, None], line, straight)
    return line, np.where(curved[:, None], tangents, line[:, -1:] - line[:, :1]), curved


def _cubic_terms(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(..., 4) twice: 1, x, x^2 and x^3, and their derivatives."""
    values = np.stack([np.ones_like(x), x, x * x, x * x * x], -1)
    return values, values[..., [0, 0, 1, 2]] * _POWERS


def _far_end(cores: _Cores, along: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Where each word stops as `along` grows, by the cells of that half; the nearest to the end count most."""
    behind = cores.largest(along)[cores.owners] - along
    return np.maximum(cores.mean(along + reach, np.exp(-4 * behind) * (along >= 0) + 1e-12), 0.1)
