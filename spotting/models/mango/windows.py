"""The part of the feature map in which a word's attention is computed. Outside it, attention is zero.

A window is a slice: nothing is resampled, turned or straightened. It keeps memory in step with the words' own area.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.geometry.resampling import Picture, coverage

_MARGIN = np.array([0.4, 0.4, 0.15, 0.15])  # in word heights


@dataclass(frozen=True, slots=True)
class Windows:
    """N windows, in feature positions (x, y), padded to one size (h, w)."""

    starts: np.ndarray
    sizes: np.ndarray
    stride: np.ndarray

    @classmethod
    def around(cls, regions: np.ndarray, stride: np.ndarray, limit: np.ndarray) -> "Windows":
        """`limit` is the feature map's width and height."""
        grown = outlines.grown(regions, _MARGIN) / stride
        starts = np.floor(grown.min((1, 2))).astype(np.int64).clip(0, limit - 1)
        return cls(starts, np.ceil(grown.max((1, 2))).astype(np.int64).clip(starts + 1, limit) - starts, stride)

    def __getitem__(self, chosen: np.ndarray) -> "Windows":
        return Windows(self.starts[chosen], self.sizes[chosen], self.stride)

    @property
    def shape(self) -> tuple[int, int]:
        width, height = self.sizes.max(0).tolist()
        return -(-height // 2) * 2, -(-width // 8) * 8

    def alike(self, positions: int) -> Iterator[np.ndarray]:
        """Groups of similar width, each of at most that many positions with its padding, or of one window."""
        order, start, tallest = np.argsort(self.sizes[:, 0], kind="stable"), 0, 0
        for end, (width, height) in enumerate(self.sizes[order].tolist()):
            tallest = max(tallest, height)
            if end > start and (end + 1 - start) * width * tallest > positions:
                yield order[start:end]
                start, tallest = end, height
        yield order[start:]

    def places(self, map_width: int) -> np.ndarray:
        """(N, h, w): indices into the flattened map. Padding repeats the edge."""
        y, x = (self._along(axis, np.arange(count)[None]) for axis, count in zip((1, 0), self.shape, strict=True))
        return y[:, :, None] * map_width + x[:, None]

    def places_of(self, points: np.ndarray, map_width: int) -> np.ndarray:
        """(N, K): the same for `points` (N, K, 2) in pixels."""
        offsets = (points // self.stride).astype(np.int64) - self.starts[:, None]
        return self._along(1, offsets[..., 1]) * map_width + self._along(0, offsets[..., 0])

    def _along(self, axis: int, offsets: np.ndarray) -> np.ndarray:
        return self.starts[:, axis, None] + offsets.clip(0, self.sizes[:, axis, None] - 1)

    def local(self, points: np.ndarray) -> np.ndarray:
        """Pixels (N, ..., 2) as positions in each window."""
        return points / self.stride - self.starts.reshape(-1, *[1] * (points.ndim - 2), 2)

    def masks(self, polygons: np.ndarray) -> np.ndarray:
        """(N, M, h, w): how much of each position `polygons` (N, M, points, 2) cover. NaN covers nothing."""
        (height, width), corners = self.shape, self.local(polygons)
        masks = np.zeros((*polygons.shape[:2], height, width), np.float32)
        for word, index in zip(*np.nonzero(~np.isnan(corners[:, :, 0, 0])), strict=True):
            masks[word, index] = coverage(corners[word, index], width, height)
        return masks

    def planes(self, regions: np.ndarray) -> np.ndarray:
        """(N, h, w, 2): 1 where a position is not padding, and how much of it lies in the word's outline."""
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        inside = (columns < self.sizes[:, :1, None]) & (rows < self.sizes[:, 1:, None])
        return np.stack([inside, self.masks(outlines.to_polygons(regions)[:, None])[:, 0] * inside], -1)

    def reader_inputs(
        self, features: Picture, regions: np.ndarray, cells: np.ndarray, shifts: np.ndarray
    ) -> tuple[Picture, np.ndarray, Picture]:
        """The windows of `features` (H, W, C), their planes, and the features at `cells` (N, K, 2), in pixels.

        `shifts` (N, 2) is how far each window has been moved in the map.
        """
        flat, width = features.reshape(-1, features.shape[2]), features.shape[1]
        moved = (shifts @ (1, width))[:, None]
        windows, at_cells = self.places(width) + moved[:, None], self.places_of(cells, width) + moved
        return flat[windows], self.planes(regions), flat[at_cells]

    def corners(self) -> np.ndarray:
        """(N, 4, 2), in pixels."""
        return upright(self.starts, self.starts + self.sizes) * self.stride


def stride_of(architecture: str) -> np.ndarray:
    """(x, y): pixels to a position of the feature map."""
    return np.array([4, 4] if architecture == "mango-r50" else [4, 8])
