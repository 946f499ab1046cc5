"""Which words the reader practises on in a step, with boxes as imperfect as the detector's."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotting.geometry import outlines
from spotting.models.glass_fast import crops
from spotting.models.sampling import to_device

_TURNED_SHARE = 0.07
_FEWEST = 4  # batch norm needs several


@dataclass(frozen=True, slots=True)
class Practice:
    """N words to read at one crop width. Those that are `turned` are cut upside down, and only that is learned."""

    regions: np.ndarray
    owners: np.ndarray
    classes: np.ndarray
    lengths: np.ndarray
    turned: np.ndarray
    width: int


def choose_practice(batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> Practice:
    """Always fills `words` crops of the base width, repeating words if need be, so that shapes stay few."""
    regions, owners, classes, lengths = (
        batch[f"words.{name}"].numpy() for name in ("outlines", "owners", "classes", "lengths")
    )
    if not len(regions):
        # Ignored text covers everything. One flat pixel still gives each weight a gradient.
        regions, classes = np.zeros((1, 2, outlines.RIBS, 2), np.float32), np.zeros((1, 1), np.int32)
        owners, lengths = np.zeros(1, np.int64), np.zeros(1, np.int32)
    spans = int(rng.choice(crops.spans_of(regions)))
    aspects = np.divide(*outlines.sizes(regions)) / crops.MAX_ASPECT
    suits = (aspects > 0.55 * (spans - 1)) & ((aspects < 1.2 * spans) | (spans == crops.MAX_SPANS))
    chosen = np.resize(rng.permutation(np.flatnonzero(suits)), max(_FEWEST, words // spans))
    regions, turned = (
        outlines.misplaced(regions[chosen], crops.CROP_MARGINS, rng),
        rng.random(len(chosen)) < _TURNED_SHARE,
    )
    regions[turned] = outlines.turned(regions[turned])
    return Practice(regions, owners[chosen], classes[chosen], lengths[chosen], turned, spans * crops.CROP_WIDTH)


def spelling_loss(logits: Tensor, practice: Practice) -> Tensor:
    """CTC over `logits` (N, steps, classes). A text too long for its crop adds nothing."""
    count, steps, _ = logits.shape
    lengths = np.minimum(practice.lengths, steps).astype(np.int64)
    each = F.ctc_loss(
        logits.float().log_softmax(2).transpose(0, 1),
        to_device(practice.classes[:, :steps].astype(np.int64), logits),
        torch.full((count,), steps),
        torch.from_numpy(lengths),
        reduction="none",
        zero_infinity=True,
    )
    # Between a word's loss and a letter's: neither long words nor single letters dominate.
    weights = (~practice.turned & (practice.lengths <= steps)) / np.sqrt(np.maximum(lengths, 2))
    return (each * to_device(weights.astype(np.float32), logits)).mean()
