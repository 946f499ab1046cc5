"""MANGO's grid: which cells a word occupies (equations 2 and 6), and their vote (equation 9)."""

from dataclasses import dataclass

import numpy as np

from spotting.geometry import outlines
from spotting.models.ctc import until_end

MU = 0.3
_CELL_SIDES = (8.0, 32.0)  # pixels; S falls for a small picture and rises for a long one
_SAMPLES = (12, 64)  # across and along a region


def cell_size(grid: int, width: int, height: int) -> np.ndarray:
    """(x, y) for an S x S grid."""
    return np.clip(np.array([width, height]) / grid, *_CELL_SIDES)


@dataclass(frozen=True, slots=True)
class Occupied:
    """Up to K cells of each of N words, the most occupied first. Where a word has fewer, the ratio is 0."""

    centres: np.ndarray  # (N, K, 2) in pixels
    ratios: np.ndarray  # (N, K)


def occupation(regions: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Equation 2, for each pair that touches: the word, the cell's column and row (P, 2), and the ratio."""
    points = outlines.sampling_grid(regions, *outlines.grid_weights(*_SAMPLES)).reshape(len(regions), -1, 2)
    places = np.floor(points / cell).astype(np.int64).clip(0, 2**20 - 1)
    pairs, counts = np.unique(np.arange(len(regions))[:, None] << 40 | places @ (1, 2**20), return_counts=True)
    words, share = pairs >> 40, counts / points.shape[1]
    areas = np.multiply(*outlines.sizes(regions))[words]
    ratios = np.minimum(np.maximum(share * areas / cell.prod(), share), 1)
    return words, np.stack([pairs, pairs >> 20], 1) % 2**20, ratios


def occupied(cores: np.ndarray, cell: np.ndarray, most: int, rng: np.random.Generator | None = None) -> Occupied:
    """Cells over MU, each given to the word that occupies it most. A word left with none keeps its best.

    `cores` are one picture's centre-line regions. With `rng`, the cells are drawn at random.
    """
    words, places, ratios = occupation(cores, cell)
    by_ratio = np.argsort(-ratios, kind="stable")
    words, places, ratios = words[by_ratio], places[by_ratio], ratios[by_ratio]
    kept = np.zeros(len(words), bool)
    kept[np.unique(places @ (1, 2**20), return_index=True)[1]] = True
    kept &= ratios > MU
    best = np.unique(words, return_index=True)[1]
    kept[best[np.bincount(words[kept], minlength=len(cores)) == 0]] = True
    chosen = np.flatnonzero(kept) if rng is None else rng.permutation(np.flatnonzero(kept))
    chosen = chosen[np.argsort(words[chosen], kind="stable")]
    starts = np.searchsorted(words[chosen], np.arange(len(cores) + 1))
    ranks = starts[:-1, None] + np.arange(most)
    taken = chosen[np.minimum(ranks, starts[1:, None] - 1)]
    return Occupied((places[taken] + 0.5) * cell, ratios[taken] * (ranks < starts[1:, None]))


def vote(probabilities: np.ndarray, ratios: np.ndarray, charset: str) -> tuple[list[str], np.ndarray]:
    """Equation 9 on `probabilities` (N, K, L, classes): each word's text, and how sure it is. Class 0 ends a text."""
    weights = ratios / ratios.sum(1, keepdims=True)
    return until_end(np.einsum("nklm,nk->nlm", probabilities, weights), charset)
