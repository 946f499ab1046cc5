"""Which words the full-size models learn from in a step. Every image counts alike, however many words it has."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from spotting.models.sampling import to_device

_NO_LOSS = -100  # PyTorch's `ignore_index`


@dataclass(frozen=True, slots=True)
class Sample:
    """Q candidates from each of B images. One with none has -1: a stand-in, so that each weight gets a gradient."""

    rows: np.ndarray  # (B, Q)

    @property
    def weights(self) -> np.ndarray:
        """(B * Q,): 0 for the stand-ins, and 1 for the rest."""
        return (self.rows.ravel() >= 0).astype(np.float32)

    def of(self, values: np.ndarray) -> np.ndarray:
        """(B * Q, ...): the sampled rows of the candidates' `values`, with zeros for the stand-ins."""
        return np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])[self.rows.ravel()]


def sampled_per_image(
    owners: np.ndarray, words: np.ndarray, is_usable: np.ndarray, images: int, count: int, rng: np.random.Generator
) -> Sample:
    """About `count` of the candidates, whose images are `owners` and whose words are `words`.

    No word has a second turn before each has had its first. Candidates repeat where an image has too few.
    """
    rows = np.full((images, max(count // images, 1)), -1)
    for image, own_rows in enumerate(rows):
        candidates = rng.permutation(np.flatnonzero(is_usable & (owners == image)))
        if len(candidates):
            turns = np.tril(words[candidates, None] == words[candidates]).sum(1)
            own_rows[:] = np.resize(candidates[np.argsort(turns, kind="stable")], len(own_rows))
    return Sample(rows)


def text_losses(logits: Tensor, classes: np.ndarray, lengths: np.ndarray) -> Tensor:
    """(N,): the mean cross-entropy of each word's characters and its end, class 0, from `logits` (N, steps, M)."""
    steps = logits.shape[1]
    padded = np.pad(classes.astype(np.int64), ((0, 0), (0, steps)))[:, :steps]
    wanted = np.where(np.arange(steps) > lengths[:, None], _NO_LOSS, padded)
    total = F.cross_entropy(logits.float().mT, to_device(wanted, logits), reduction="none").sum(1)
    return total / to_device(np.minimum(lengths + 1, steps), logits)
