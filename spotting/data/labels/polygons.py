"""Coordinates as label files give them, to polygons (points, 2) that start at the word's top-left and run clockwise."""

from typing import Any

import numpy as np
import shapely

from spotting.errors import LabelError
from spotting.geometry.boxes import tidy_polygon, upright

MAX_COORDINATE = 10_000_000
_OUT_OF_RANGE = f"a coordinate is beyond {MAX_COORDINATE:,}"
_ELONGATED = 1.5  # a word's length over its height, from which its shape shows its axis
_STEEP = np.cos(np.radians(75))


def checked_numbers(numbers: Any) -> np.ndarray:
    try:
        values = np.array(numbers, np.float64)
    except OverflowError as error:
        raise LabelError(_OUT_OF_RANGE) from error
    except (ValueError, TypeError) as error:
        raise LabelError("a coordinate is not a number") from error
    if not np.isfinite(values).all():
        raise LabelError("a coordinate is not a finite number")
    if (np.abs(values) > MAX_COORDINATE).any():
        raise LabelError(_OUT_OF_RANGE)
    return values


def checked_polygon(coordinates: Any) -> np.ndarray:
    """From points, or from x1, y1, x2, y2 and so on."""
    values = checked_numbers(coordinates)
    if values.size % 2 or values.size < 8:
        raise LabelError("a polygon needs four points or more")
    if values.ndim > 1 and values.shape[-1] not in (2, values.size):
        raise LabelError("a point is not a pair of numbers")
    points = values.reshape(-1, 2)
    if shapely.convex_hull(shapely.linestrings(points)).area == 0:
        raise LabelError("the polygon has no area")
    polygon = tidy_polygon(points)
    was_anticlockwise = not np.array_equal(polygon[1], points[1])
    if was_anticlockwise and len(polygon) > 4:
        # It set out down from the top-left or, as in CTW1500, along the bottom from the bottom-left.
        return max(polygon, np.roll(polygon, -1, axis=0), key=_turning_at_ends)
    return polygon


def upright_box(corners: Any) -> np.ndarray:
    """The level rectangle between two opposite corners (2, 2), whichever comes first."""
    points = checked_numbers(corners)
    return checked_polygon(upright(points.min(0), points.max(0)))


def from_any_corner(polygon: np.ndarray, characters: int) -> np.ndarray:
    """For a clockwise polygon whose first point says little: the word reads along its length, from left to right."""
    corners = np.sort(np.argsort(-_turns(polygon), kind="stable")[:4])  # indices of the four sharpest
    sides = np.roll(polygon[corners], -1, axis=0) - polygon[corners]  # (4, 2), each from its corner
    headings = sides - np.roll(sides, 2, axis=0)  # (4, 2): the reading direction, were that side the top
    lengths = np.linalg.norm(headings, axis=1)
    rightwards = headings[:, 0] / np.maximum(lengths, 1e-9)

    start = int(rightwards.argmax())
    longest = int(lengths.argmax())
    if characters > 2 and lengths[longest] > _ELONGATED * lengths.min():
        along = max(longest, (longest + 2) % 4, key=lambda side: rightwards[side])
        if rightwards[along] > _STEEP:
            start = along
        elif corners[0] == 0 and along % 2 == 0:
            # Only the first point can say whether it reads up or down. Otherwise its letters may be stacked.
            start = 0
    top, bottom = (_side(polygon, corners[side % 4], corners[(side + 1) % 4]) for side in (start, start + 2))
    count = max(len(top), len(bottom))
    return np.concatenate([_with_points(top, count), _with_points(bottom, count)])


def _turns(polygon: np.ndarray) -> np.ndarray:
    """(points,): the clockwise turn at each point, in radians."""
    points = polygon @ (1, 1j)
    arriving, leaving = points - np.roll(points, 1), np.roll(points, -1) - points
    return np.angle(leaving * arriving.conj())


def _turning_at_ends(polygon: np.ndarray) -> float:
    """Greatest where the first and last points of the top and of the bottom are the word's corners."""
    half = len(polygon) // 2
    return float(_turns(polygon)[[0, half - 1, -half, -1]].sum())


def _side(polygon: np.ndarray, first: int, last: int) -> np.ndarray:
    return np.roll(polygon, -first, axis=0)[: (last - first) % len(polygon) + 1]


def _with_points(line: np.ndarray, count: int) -> np.ndarray:
    if len(line) == count:
        return line
    points = shapely.line_interpolate_point(shapely.linestrings(line), np.linspace(0, 1, count), normalized=True)
    return shapely.get_coordinates(points)
