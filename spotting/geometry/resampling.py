"""Resampling arrays with OpenCV, in the coordinates of `spotting.geometry`.

`models.sampling` adds the forms for tensors, so that one reading pipeline runs on a CPU and on a GPU.
"""

import sys
from collections.abc import Iterable
from functools import singledispatch
from typing import Any, Protocol, cast

import cv2
import numpy as np

from spotting.geometry import outlines
from spotting.geometry.boxes import RotatedBox, rotation, scaling, transform, translation


class Picture(Protocol):
    """(..., height, width, channels): an array, or a tensor on an engine's device."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def reshape(self, first: int, second: int, /) -> Any: ...
    def __len__(self) -> int: ...
    def __getitem__(self, place: Any, /) -> Any: ...
    def __setitem__(self, place: Any, values: Any, /) -> None: ...
    def __mul__(self, factor: int, /) -> "Picture": ...


def assembled(width: int, height: int, parts: Iterable[tuple[int, int, Picture]]) -> Picture:
    """A black picture with each part laid at its x and y."""
    parts = list(parts)
    first: Any = parts[0][2]
    shape = (height, width, first.shape[2])
    whole: Picture = np.zeros(shape, first.dtype) if isinstance(first, np.ndarray) else first.new_zeros(shape)
    for x, y, part in parts:
        whole[y : y + part.shape[0], x : x + part.shape[1]] = part
    return whole


def padded(picture: Picture, multiple: int) -> Picture:
    height, width = (-(-side // multiple) * multiple for side in picture.shape[:2])
    return picture if picture.shape[:2] == (height, width) else assembled(width, height, [(0, 0, picture)])


def concatenated(pictures: list[Picture]) -> Picture:
    library: Any = np if isinstance(pictures[0], np.ndarray) else sys.modules["torch"]
    return library.concatenate(pictures)


def on_host(picture: Picture) -> np.ndarray:
    return picture if isinstance(picture, np.ndarray) else cast(Any, picture).contiguous().cpu().numpy()


def halved(image: np.ndarray) -> np.ndarray:
    height, width = (max(1, side // 2) for side in image.shape[:2])
    return cv2.resize(image[: height * 2, : width * 2], (width, height), interpolation=cv2.INTER_AREA)


@singledispatch
def resized(picture: Picture, width: int, height: int) -> Any:
    """A picture of the same kind. Halving first is as clean as area averaging, and several times faster."""
    image = np.asarray(picture)
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = halved(image)
    return image if image.shape[:2] == (height, width) else cv2.resize(image, (width, height))


def warp(image: np.ndarray, matrix: np.ndarray, scale: float, size: tuple[int, ...]) -> np.ndarray:
    """Warp onto a black canvas of `size` (width, height) by a homography that enlarges about `scale` times."""
    while scale < 0.6:
        image, matrix, scale = halved(image), matrix @ scaling(2, 2), scale * 2
    # OpenCV puts pixel centres at whole numbers.
    return cv2.warpPerspective(image, translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5), size)


def turned(image: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Turned counter-clockwise on a canvas that grows so that nothing is cut, and the homography that does it."""
    height, width = image.shape[:2]
    corners = transform(RotatedBox(width / 2, height / 2, width, height, 0).corners(), rotation(angle))
    matrix, size = translation(*-corners.min(0)) @ rotation(angle), np.ceil(np.ptp(corners, axis=0).round(3))
    return warp(image, matrix, 1, (int(size[0]), int(size[1]))), matrix


@singledispatch
def straightened(picture: Picture, regions: np.ndarray, height: int, width: int) -> Any:
    """(N, height, width, channels), of the same kind: each outline's region, laid straight. Edges repeat outwards."""
    array = np.asarray(picture)
    levels = outlines.pyramid_levels(regions, height)
    grids = outlines.sampling_grid(regions.astype(np.float32), *outlines.grid_weights(height, width))
    # Only each word's surroundings are halved, on the same lattice as if the whole array were.
    steps, corners = (1 << levels)[:, None], regions.reshape(len(regions), -1, 2)
    starts = np.maximum(np.minimum(corners.min(1) // steps - 1, array.shape[1::-1] // steps - 1), 0)
    ends = np.maximum(np.ceil(corners.max(1) / steps) + 1, starts + 1)
    # As complex numbers, since NumPy is slow to broadcast over an axis of two.
    places = grids.view(np.complex64)
    places *= (1 / steps[..., None, None]).astype(np.float32)
    places -= ((starts + 0.5) @ (1, 1j)).astype(np.complex64)[:, None, None, None]
    cuts, bounds = (
        np.empty((len(regions), height, width, array.shape[2]), array.dtype),
        np.hstack([starts, ends]) * steps,
    )
    for cut, grid, level, (left, top, right, bottom) in zip(
        cuts, grids, levels.tolist(), bounds.astype(int).tolist(), strict=True
    ):
        patch = array[top:bottom, left:right]
        for _ in range(level):
            patch = halved(patch)
        cv2.remap(patch, grid, None, cv2.INTER_LINEAR, cut, cv2.BORDER_REPLICATE)
    return cuts


def coverage(polygon: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width): how much of each pixel the polygon covers, from 0 to 1."""
    fine = np.zeros((height * 4, width * 4), np.uint8)
    cv2.fillPoly(fine, [((polygon * 4 - 0.5) * 8).round().astype(np.int32)], 255, shift=3)
    return cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA) / np.float32(255)
