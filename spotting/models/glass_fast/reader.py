"""The recognition networks and their losses."""

from functools import lru_cache
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models import ctc
from spotting.models.config import ModelConfig
from spotting.models.dense.layout import CONTEXT
from spotting.models.glass_fast.crops import CONTEXT_HEIGHT, is_dense
from spotting.models.glass_fast.word_batch import Transcripts
from spotting.models.layers import InterleavedAttention, SequenceBlock, uninterleaved, word_convolutions
from spotting.models.sampling import to_device
from spotting.text.shapes import SAME_SHAPE

_RIVALS = 1536  # classes that a large charset's softmax is taken over, besides the true ones
_NEVER = -1e4


class Reader(nn.Module):
    """Fuses a word's own pixels with the detector's view of the same place, and spells it."""

    def __init__(self, config: ModelConfig, charset: str) -> None:
        super().__init__()
        self.charset = charset
        fused, sequence = config.channels(160), config.channels(256)
        self.local = word_convolutions(config)
        self.widen = nn.Conv2d(CONTEXT, fused, 1)
        self.fusion = InterleavedAttention(fused)
        self.collapse = nn.Sequential(
            nn.Conv2d(2 * fused, sequence, (CONTEXT_HEIGHT, 1), bias=False), nn.BatchNorm2d(sequence)
        )
        # Order comes from convolutions, not a table of positions, so that crops may be of any width.
        self.order = nn.Conv2d(sequence, sequence, (1, 9), padding=(0, 4), groups=sequence)
        self.sequence = nn.Sequential(*(SequenceBlock(sequence) for _ in range(3)), nn.LayerNorm(sequence))
        self.class_output = nn.Linear(sequence, len(charset) + 1)
        self.turn_output = nn.Linear(sequence, 1)

    def features(self, crops: Tensor, context: Tensor | None) -> Tensor:
        """Crops (N, 3, 32, W) and context (N, 32, 4, W/4) to a vector for each step, (N, W/4, channels)."""
        return self.fused_steps(self.local_features(crops), context)

    def local_features(self, crops: Tensor) -> Tensor:
        """(N, channels, 4, W/4), whatever each crop's brightness and contrast."""
        centred = crops - crops.mean((2, 3), keepdim=True)
        return self.local(centred / (centred.abs().mean((1, 2, 3), keepdim=True) + 2))

    def fused_steps(self, local: Tensor, context: Tensor | None) -> Tensor:
        if context is None:
            context = torch.zeros_like(local[:, :1]).expand(-1, CONTEXT, -1, -1)
        fused = self.fusion.side_by_side(self.widen(context), local)  # (N, 2 * channels, 4, W/4)
        convolution, norm = cast(tuple[nn.Conv2d, nn.Module], self.collapse)
        line = norm(F.conv2d(fused, uninterleaved(convolution.weight), convolution.bias))  # (N, channels, 1, W/4)
        return self.sequence((line + self.order(line)).flatten(2).transpose(1, 2))

    def forward(self, crops: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Channels-last inputs to class probabilities (N, W/4, classes), and logits (N,) of being upside down."""
        steps = self.features(
            crops.permute(0, 3, 1, 2).float(), None if context is None else context.permute(0, 3, 1, 2)
        )
        return self.class_output(steps).float().softmax(2), self.turn_output(steps.mean(1))[:, 0]

    def losses(self, crops: Tensor, context: Tensor | None, truth: Transcripts) -> dict[str, Tensor]:
        if not is_dense(self.charset):
            return self.losses_of(*self.logits(crops, context), truth)
        steps = self.features(crops, context)
        logits, classes = self._among_rivals(steps, to_device(truth.classes, steps).long())
        return _transcript_losses(logits, self.turn_output(steps.mean(1))[:, 0].float(), classes, truth)

    def losses_of(self, logits: Tensor, upside_down: Tensor, truth: Transcripts) -> dict[str, Tensor]:
        """From what `logits` gives."""
        classes = to_device(truth.classes, logits).long()
        if truth.caseless.any():
            logits, classes = without_case(logits, classes, to_device(truth.caseless, logits), self.charset)
        return _transcript_losses(logits, upside_down, classes, truth)

    def logits(self, crops: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """Of each class, (N, W/4, classes), and of being upside down, (N,)."""
        steps = self.features(crops, context)
        return self.class_output(steps).float(), self.turn_output(steps.mean(1))[:, 0].float()

    def _among_rivals(self, steps: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the true classes and of those that come nearest to winning a step, and `classes` renumbered.

        The rest hold almost none of the softmax, and would take most of a step's time.
        """
        with torch.no_grad():
            logits = self.class_output(steps).flatten(0, 1)
            nearness = logits.sub_(logits.amax(1, keepdim=True)).amax(0)
            rivals = nearness.topk(_RIVALS).indices
            kept = torch.cat([classes.new_zeros(1), classes.flatten(), rivals]).unique()
        weight, bias = self.class_output.weight[kept], self.class_output.bias[kept]
        return F.linear(steps, weight, bias).float(), torch.searchsorted(kept, classes)


def _transcript_losses(logits: Tensor, upside_down: Tensor, classes: Tensor, truth: Transcripts) -> dict[str, Tensor]:
    turned, has_text = (to_device(flags, logits).float() for flags in (truth.turned, truth.lengths > 0))
    return {
        "text": _ctc(logits, classes, truth),
        "upside_down": 0.5 * F.binary_cross_entropy_with_logits(upside_down, turned, has_text),
    }


def _ctc(logits: Tensor, classes: Tensor, truth: Transcripts) -> Tensor:
    """Over `logits` (N, steps, classes). A text too long for its crop adds nothing."""
    count, steps, _ = logits.shape
    lengths = np.minimum(truth.lengths, steps).astype(np.int64)
    each = F.ctc_loss(
        logits.log_softmax(2).transpose(0, 1),
        classes[:, :steps],
        torch.full((count,), steps),
        torch.from_numpy(lengths),
        reduction="none",
        zero_infinity=True,
    )
    # Between a word's loss and a letter's: neither long words nor single letters dominate.
    weights = (~truth.turned & (truth.lengths <= steps)) / np.sqrt(np.maximum(lengths, 2))
    return (each * to_device(weights.astype(np.float32), logits)).mean()


def without_case(logits: Tensor, classes: Tensor, is_caseless: Tensor, charset: str) -> tuple[Tensor, Tensor]:
    """Logits (N, steps, classes) and true classes (N, longest), with the cases of each letter as one class."""
    groups = to_device(_case_groups(charset), logits).long()
    merged = torch.zeros_like(logits).index_add(2, groups, logits.softmax(2))
    merged = torch.where(merged > 0, merged.clamp(min=1e-30).log(), _NEVER)
    return (
        torch.where(is_caseless[:, None, None], merged, logits),
        torch.where(is_caseless[:, None], groups[classes], classes),
    )


@lru_cache(maxsize=4)
def _case_groups(charset: str) -> np.ndarray:
    """(classes,): the first class of each one's group. Scripts share shapes, so B's has b, в and β."""
    classes, groups = ctc.classes_of(charset), np.arange(len(charset) + 1)
    for letter in (*charset, *SAME_SHAPE):
        pair = [classes.get(one) or classes.get(SAME_SHAPE.get(one, ""), 0) for one in (letter, letter.swapcase())]
        if all(pair):
            first, second = sorted(groups[pair])
            groups[groups == second] = first
    return groups
