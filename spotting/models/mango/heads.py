"""Position-aware mask attention and the sequence decoder. N words have K cells each, and windows of h x w."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig

_COUNT_DOUBT = 0.33  # in characters: the spread of the count around the true length


class Attended(NamedTuple):
    instance: Tensor  # (N * K, h, w), from 0 to 1
    characters: Tensor  # (N * K, L, h, w), from 0 to 1
    sequence: Tensor  # (N * K, L, C)
    counts: Tensor | None  # (N * K, w): how many characters each column holds, where they are counted


def instance_logits(kernels: Tensor, features: Tensor) -> Tensor:
    """Equation 1: 1 x 1 `kernels` (N, K, C) over `features` (N, h, w, C) give (N, K, h, w)."""
    return (kernels @ features.flatten(1, 2).transpose(1, 2)).unflatten(2, features.shape[1:3])


def pooled(masks: Tensor, features: Tensor) -> Tensor:
    """Equation 4: `masks` (N, M, h, w) and `features` (N, h, w, C) give (N, M, C)."""
    return masks.flatten(2) @ features.flatten(1, 2)


def slot_shares(counts: Tensor, lengths: Tensor, slots: int) -> Tensor:
    """(N, slots, w): the share of each column that belongs to each character.

    `counts` (N, w) is scaled to add up to `lengths` (N,). Character k is where its running sum goes from k to k + 1.
    """
    scaled = counts * (lengths / (counts.sum(1) + 1e-3))[:, None]
    after = scaled.cumsum(1)[:, None] - torch.arange(slots, device=counts.device)[:, None]
    return (after.clamp(0, 1) - (after - scaled[:, None]).clamp(0, 1)) / (scaled[:, None] + 0.02)


class Reader(nn.Module):
    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        self.slots, self.is_counting = config.max_length, config.architecture != "mango-r50"
        keys, hidden = (config.channels(48), channels // 2) if self.is_counting else (channels, channels)
        self.keys = nn.Linear(channels, keys)
        self.kernel = nn.Sequential(nn.Linear(channels, 2 * keys), nn.ReLU())
        self.kernel_output = nn.Linear(2 * keys, keys + 2)
        self.first = nn.Conv2d(keys + 1, keys, 3, padding=1)
        self.mask_output = nn.Conv2d(keys, 1 if self.is_counting else self.slots, 3, padding=1)
        self.norm = nn.LayerNorm(channels)
        self.lstm = nn.LSTM(channels, hidden, 2, batch_first=True, bidirectional=True)
        self.class_output = nn.Linear(2 * hidden, len(config.charset) + 1)
        assert self.mask_output.bias is not None
        with torch.no_grad():
            self.mask_output.bias.fill_(-2.3)
            # An instance starts as its outline.
            self.kernel_output.weight *= 0.1
            self.kernel_output.bias[-2:] = torch.tensor([-2.0, 4.0])

    def attend(self, windows: Tensor, planes: Tensor, cells: Tensor, lengths: Tensor | None = None) -> Attended:
        """From `windows` (N, h, w, C), their `planes` (N, h, w, 2) and the features at the `cells` (N, K, C).

        Counting rounds to a whole number of characters, or is scaled to the true `lengths` (N * K,).
        """
        count, votes = cells.shape[:2]
        keys, kernels = F.relu(self.keys(windows)), self.kernel_output(self.kernel(cells))
        inside = planes[:, None, :, :, 0]
        instance = instance_logits(kernels, torch.cat([keys, planes.to(keys.dtype)], 3)).float().sigmoid() * inside
        keys = (keys * inside[:, 0, :, :, None].to(keys.dtype))[:, None].expand(-1, votes, -1, -1, -1)
        instance, inside = instance.flatten(0, 1), inside.expand(-1, votes, -1, -1).flatten(0, 1)[:, None]
        # Equation 3.
        joined = torch.cat([instance[..., None].to(keys.dtype), keys.flatten(0, 1)], 3).permute(0, 3, 1, 2)
        masks = self.mask_output(F.relu(self.first(joined)) * inside.to(keys.dtype)).float().sigmoid() * inside
        counts, weights = None, masks
        if self.is_counting:
            density = masks[:, 0] * instance
            counts = density.sum(1)
            shares = slot_shares(counts, counts.sum(1).round() if lengths is None else lengths, self.slots)[:, :, None]
            masks, weights = shares * instance[:, None], shares * density[:, None]
        sequence = pooled(weights.unflatten(0, (count, votes)).flatten(1, 2), windows)
        return Attended(instance, masks, sequence.unflatten(1, (votes, self.slots)).flatten(0, 1), counts)

    def spell(self, sequence: Tensor) -> Tensor:
        """Equation 5: logits (N, L, classes), where class 0 is the end."""
        context = self.lstm(sequence := self.norm(sequence))[0]
        # The shortcut lets a short run read each character before the BiLSTM has learned to pass it on.
        return self.class_output(context + sequence if self.is_counting else context)

    def forward(self, windows: Tensor, planes: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities (N, K, L, classes), and the first cell's character masks (N, L, h, w)."""
        attended = self.attend(windows, planes, cells)
        probabilities = self.spell(attended.sequence).float().softmax(2)
        if attended.counts is not None:
            # The chance that the count was rounded the right way. A text that fills every slot may be cut short.
            total = attended.counts.sum(1)
            right = ((0.5 - (total - total.round()).abs()) / _COUNT_DOUBT**2).sigmoid() * (total < self.slots + 0.5)
            probabilities = torch.cat([probabilities[:, :1] * right[:, None, None], probabilities[:, 1:]], 1)
        return probabilities.unflatten(0, cells.shape[:2]), attended.characters.unflatten(0, cells.shape[:2])[:, 0]
