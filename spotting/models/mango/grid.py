"""MANGO's grid: which cells a word occupies (equations 2 and 6), and their vote (equation 9)."""

from dataclasses import dataclass

import numpy as np

from spotting.geometry import outlines
from spotting.models.ctc import until_end

MU = 0.3
_CELL_SIDES = (8.0, 32.0)  # pixels; S falls for a small picture and rises for a long one
_SAMPLES = (12, 64)  # across and along a region
_MOST_CELLS = 2**20  # along a side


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
    places = np.floor(points / cell).astype(np.int64).clip(0, _MOST_CELLS - 1)  # (N, samples, 2)
    # One integer stands for a word, a row and a column, so that their samples can be counted at once.
    shape = (len(regions), _MOST_CELLS, _MOST_CELLS)
    keys = np.ravel_multi_index((np.arange(len(regions))[:, None], places[..., 1], places[..., 0]), shape)
    pairs, counts = np.unique(keys, return_counts=True)
    words, rows, columns = np.unravel_index(pairs, shape)

    share_of_word = counts / points.shape[1]
    share_of_cell = share_of_word * np.multiply(*outlines.sizes(regions))[words] / cell.prod()
    return words, np.stack([columns, rows], 1), np.minimum(np.maximum(share_of_cell, share_of_word), 1)


def occupied(cores: np.ndarray, cell: np.ndarray, most: int, rng: np.random.Generator | None = None) -> Occupied:
    """Cells over MU, each given to the word that occupies it most. A word left with none keeps its best.

    `cores` are one picture's centre-line regions. With `rng`, the cells are drawn at random.
    """
    words, places, ratios = occupation(cores, cell)
    by_ratio = np.argsort(-ratios, kind="stable")
    words, places, ratios = words[by_ratio], places[by_ratio], ratios[by_ratio]

    # In that order, the first pair of a cell or of a word is its best.
    best_of_cell = np.unique(places @ (1, _MOST_CELLS), return_index=True)[1]
    best_of_word = np.unique(words, return_index=True)[1]
    is_kept = np.zeros(len(words), bool)
    is_kept[best_of_cell] = ratios[best_of_cell] > MU
    has_no_cell = np.bincount(words[is_kept], minlength=len(cores)) == 0
    is_kept[best_of_word[has_no_cell]] = True

    # Take the first `most` pairs of each word, repeating its last where it has fewer.
    kept = np.flatnonzero(is_kept) if rng is None else rng.permutation(np.flatnonzero(is_kept))
    kept = kept[np.argsort(words[kept], kind="stable")]
    bounds = np.searchsorted(words[kept], np.arange(len(cores) + 1))
    wanted, ends = bounds[:-1, None] + np.arange(most), bounds[1:, None]  # (N, most) and (N, 1)
    taken = kept[np.minimum(wanted, ends - 1)]
    return Occupied((places[taken] + 0.5) * cell, ratios[taken] * (wanted < ends))


def vote(probabilities: np.ndarray, ratios: np.ndarray, charset: str) -> tuple[list[str], np.ndarray]:
    """Equation 9 on `probabilities` (N, K, L, classes): each word's text, and how sure it is. Class 0 ends a text."""
    weights = ratios / ratios.sum(1, keepdims=True)
    return until_end(np.einsum("nklm,nk->nlm", probabilities, weights), charset)
