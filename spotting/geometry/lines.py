"""Which word follows which on a line, at any angle. Works on outlines, (N, 2, RIBS, 2)."""

import numpy as np
import shapely

from spotting.geometry import outlines
from spotting.geometry.boxes import upright

_LEAST_AGREEMENT = 0.7  # the cosine between two neighbours' directions
_MOST_HEIGHT_RATIO = 2.5


def successors(regions: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """(N,) twice: the next word on each one's line, or -1, and the gap to it in word heights.

    That is the nearest free word that reads the same way and is met by a ray from this one's end, `reach` heights long.
    """
    following, gaps = np.full(len(regions), -1), np.zeros(len(regions))
    if len(regions) < 2:
        return following, gaps
    centres, heights = regions.mean(1), outlines.sizes(regions)[1]  # (N, RIBS, 2), (N,)
    starts, ends = centres[:, 0], centres[:, -1]
    entering, leaving = _unit(centres[:, 1] - starts), _unit(ends - centres[:, -2])
    rays = shapely.linestrings(np.stack([ends, ends + leaving * reach * heights[:, None]], 1))
    quads = shapely.polygons(outlines.corners(regions))
    first, second = shapely.STRtree(quads).query(rays, predicate="intersects")

    is_parallel = (leaving[first] * entering[second]).sum(1) > _LEAST_AGREEMENT
    is_alike = np.abs(np.log(heights[first] / heights[second])) < np.log(_MOST_HEIGHT_RATIO)
    goes_on = ((ends[second] - ends[first]) * leaving[first]).sum(1) > 0
    fits = is_parallel & is_alike & goes_on
    first, second = first[fits], second[fits]
    distances = ((starts[second] - ends[first]) * leaving[first]).sum(1)

    taken = set()
    for distance, before, after in sorted(zip(distances.tolist(), first.tolist(), second.tolist(), strict=True)):
        if following[before] < 0 and after not in taken:
            following[before], gaps[before] = after, distance / max(heights[before], heights[after])
            taken.add(after)
    return following, gaps


def chains(following: np.ndarray) -> list[list[int]]:
    """The words of each line, in order. Words around a ring all have a predecessor, so a ring starts anywhere."""
    links = following.tolist()
    preceded, seen, found = set(links), {-1}, []
    for index in sorted(range(len(links)), key=preceded.__contains__):
        chain = []
        while index not in seen:
            seen.add(index)
            chain.append(index)
            index = links[index]
        if chain:
            found.append(chain)
    return found


def envelopes(regions: np.ndarray, groups: list[list[int]]) -> np.ndarray:
    """An outline for each group of straight words: the rectangle around them. A lone word keeps its own."""
    around = regions[[group[0] for group in groups]]
    if not (several := [number for number, group in enumerate(groups) if len(group) > 1]):
        return around
    counts = [len(groups[number]) for number in several]
    starts = np.cumsum([0, *counts[:-1]])
    corners = outlines.corners(regions[np.concatenate([groups[number] for number in several])])  # (M, 4, 2)
    # Each word's own direction is noisy, and its centre moves with its ascenders; together they are steady.
    chords = (corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3]) / 2
    centres = corners.mean(1)
    along = _unit(np.add.reduceat(chords, starts) + centres[starts + counts - 1] - centres[starts])
    frames = np.stack([along, along[:, ::-1] * (-1, 1)], 1)  # (groups, along and down, 2)
    framed = corners @ np.repeat(frames, counts, 0).swapaxes(1, 2)
    low, high = np.minimum.reduceat(framed.min(1), starts), np.maximum.reduceat(framed.max(1), starts)
    around[several] = outlines.from_quads(upright(low, high) @ frames)
    return around


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
