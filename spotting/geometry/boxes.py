"""Rotated boxes and polygons.

Pixels, origin top-left, y down; pixel (0, 0) covers the square from (0, 0) to (1, 1).
A polygon is an array (points, 2) that starts at the word's own top-left and runs clockwise on screen.
"""

import math
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike


class RotatedBox(NamedTuple):
    """`w` runs along the reading direction; `angle` is that direction in degrees, counter-clockwise on screen.

    The angle lies in (-180, 180]: text that reads up the screen is at 90, and upside-down text at 180.
    """

    cx: float
    cy: float
    w: float
    h: float
    angle: float

    def corners(self) -> np.ndarray:
        """(4, 2): the word's own top-left, top-right, bottom-right and bottom-left."""
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        return (signs * (self.w / 2, self.h / 2)) @ axes(self.angle) + (self.cx, self.cy)

    @classmethod
    def around(cls, polygon: ArrayLike) -> "RotatedBox":
        """The smallest box that holds a word's polygon and lies along its reading direction."""
        return cls(*boxes_around(np.asarray(polygon)[None])[0].tolist())


def boxes_around(polygons: np.ndarray) -> np.ndarray:
    """(N, 5): `RotatedBox.around` for polygons (N, points, 2) whose top edges have equally many points."""
    points = np.ascontiguousarray(polygons, np.float64).view(np.complex128)[..., 0]
    half = len(long_sides(polygons[0])[0])
    angles = -np.angle(points[:, half - 1] + points[:, half] - points[:, 0] - points[:, -1], deg=True)
    heading = np.exp(-1j * np.radians(angles))
    framed = (points * heading.conj()[:, None]).view(np.float64).reshape(*points.shape, 2)
    low, high = framed.min(1), framed.max(1)
    centres = (low + high).view(np.complex128)[:, 0] / 2 * heading
    return np.column_stack([centres.real, centres.imag, high - low, np.where(angles > -179.99, angles, 180)])


def axes(angle: float) -> np.ndarray:
    """(2, 2): unit vectors along the reading direction and down the letters."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return np.array([[cos, -sin], [sin, cos]])


def upright(low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """(..., 4, 2): the level rectangles between top-left and bottom-right corners (..., 2)."""
    is_high = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool)
    return np.where(is_high, np.asarray(high, np.float64)[..., None, :], np.asarray(low)[..., None, :])


def long_sides(polygon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A word's top and bottom edges, both in reading order."""
    split = len(polygon) // 2
    if len(polygon) % 2:
        # The odd point belongs to whichever side leaves the two closer in length.
        edges = np.linalg.norm(np.diff(polygon, axis=0), axis=1)
        split = min((split, split + 1), key=lambda at: abs(edges[: at - 1].sum() - edges[at:].sum()))
    return polygon[:split], polygon[split:][::-1]


def tidy_polygon(polygon: np.ndarray) -> np.ndarray:
    """Untwist a polygon and make it run clockwise on screen, keeping its first point."""
    if not shapely.Polygon(polygon).is_valid:
        top, bottom = long_sides(polygon)
        orders = [np.concatenate([top, bottom]), *([polygon[[0, 2, 1, 3]]] if len(polygon) == 4 else [])]
        polygon = next((order for order in orders if shapely.Polygon(order).is_valid), polygon)
    # With y down, what shapely calls counter-clockwise looks clockwise.
    return polygon if shapely.LinearRing(polygon).is_ccw else np.roll(polygon[::-1], 1, axis=0)


def shapes(polygons: list[np.ndarray]) -> np.ndarray:
    """Valid shapely geometries, one for each polygon. Under three points have no area."""
    made = [shapely.Polygon(points) if len(points) > 2 else shapely.Polygon() for points in polygons]
    return shapely.make_valid(np.array(made, dtype=object))


def overlap_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(len(first), len(second)): the area that each pair of shapes shares."""
    areas = np.zeros((len(first), len(second)))
    rows, columns = shapely.STRtree(second).query(first)
    areas[rows, columns] = shapely.area(shapely.intersection(first[rows], second[columns]))
    return areas


def transform(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Map points (..., 2) through a 3 x 3 homography."""
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def scaling(x: float, y: float) -> np.ndarray:
    return np.diag([x, y, 1.0])


def rotation(angle: float) -> np.ndarray:
    """The homography that turns level text to read along `angle`."""
    matrix = np.eye(3)
    matrix[:2, :2] = axes(angle).T
    return matrix
