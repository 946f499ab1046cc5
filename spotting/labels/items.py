"""What a label reader gives: images to put in shards, and what it had to leave out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from spotting.errors import LabelError
from spotting.geometry import tidy_polygon
from spotting.labels import Label


class Reject(NamedTuple):
    """An image that was left out, or one label of an image that was kept. `reason` is short enough to count by."""

    kind: str  # "image" or "label"
    file: str
    line: int | None
    reason: str


@dataclass(frozen=True, slots=True)
class Item:
    """One image of a dataset. Its labels are parsed by `labels()` on the worker that writes it.

    `version` changes when the image or its labels do.
    """

    id: str
    split: str
    image: str
    size: int
    version: str
    labels: Callable[[], Iterable[Label | Reject]]


def checked_polygon(coordinates: Iterable[float]) -> np.ndarray:
    """A tidy polygon from x1, y1, x2, y2 and so on."""
    values = np.array(list(coordinates), np.float64)
    if len(values) % 2 or len(values) < 8:
        raise LabelError("a polygon needs four points or more")
    if not np.isfinite(values).all():
        raise LabelError("a coordinate is not a finite number")
    points = values.reshape(-1, 2)
    if shapely.MultiPoint(points).convex_hull.area == 0:
        raise LabelError("the polygon has no area")
    return tidy_polygon(points)
