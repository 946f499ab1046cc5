"""Position-aware mask attention and the sequence decoder. N words have K cells each, and windows of h x w."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig

_COUNT_SPREAD = 0.45  # the standard deviation of the count, in characters
_CONFIDENCE_POWER = 2.0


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

        Counting needs the texts' `lengths`, (N * K,).
        """
        return self._pool(windows, *self._masks(windows, planes, cells), lengths)

    def _masks(self, windows: Tensor, planes: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Equations 1 and 3: (N * K, h, w) and (N * K, L, h, w). Counting has one mask, the characters' density."""
        votes, inside = cells.shape[1], planes[:, None, :, :, 0]  # (N, 1, h, w): 0 where the window is padding
        keys = F.relu(self.keys(windows))  # (N, h, w, D)
        kernels = self.kernel_output(self.kernel(cells))  # (N, K, D + 2)
        logits = instance_logits(kernels, torch.cat([keys, planes.to(keys.dtype)], 3))
        instance = (logits.float().sigmoid() * inside).flatten(0, 1)

        # From here on, each cell has its own copy of its word's window.
        keys = keys * inside[:, 0, :, :, None].to(keys.dtype)
        keys = keys[:, None].expand(-1, votes, -1, -1, -1).flatten(0, 1)  # (N * K, h, w, D)
        inside = inside.expand(-1, votes, -1, -1).flatten(0, 1)[:, None]  # (N * K, 1, h, w)
        joined = torch.cat([instance[..., None].to(keys.dtype), keys], 3).permute(0, 3, 1, 2)
        hidden = F.relu(self.first(joined)) * inside.to(keys.dtype)
        masks = self.mask_output(hidden).float().sigmoid()
        return instance, masks * (instance[:, None] if self.is_counting else inside)

    def _pool(self, windows: Tensor, instance: Tensor, masks: Tensor, lengths: Tensor | None) -> Attended:
        """Equation 4. Counting first cuts the density into a mask for each character."""
        counts, weights = None, masks
        if self.is_counting:
            assert lengths is not None
            counts = masks.sum((1, 2))
            shares = slot_shares(counts, lengths, self.slots)[:, :, None]  # (N * K, L, 1, w)
            masks, weights = shares * instance[:, None], shares * masks
        sequence = pooled(weights.reshape(windows.shape[0], -1, *weights.shape[2:]), windows)  # (N, K * L, C)
        return Attended(instance, masks, sequence.reshape(-1, self.slots, sequence.shape[2]), counts)

    def decode(self, sequence: Tensor) -> Tensor:
        """Equation 5: logits (N, L, classes), where class 0 is the end."""
        sequence = self.norm(sequence)
        context = self.lstm(sequence)[0]
        # The shortcut lets a short run read each character before the BiLSTM has learned to pass it on.
        return self.class_output(context + sequence if self.is_counting else context)

    def forward(self, windows: Tensor, planes: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities (N, K, L, classes), and the first cell's character masks (N, L, h, w)."""
        shape = cells.shape[:2]
        instance, masks = self._masks(windows, planes, cells)
        if not self.is_counting:
            probabilities = self.decode(self._pool(windows, instance, masks, None).sequence).float().softmax(2)
            return probabilities.unflatten(0, shape), masks.unflatten(0, shape)[:, 0]

        # The count lies between two lengths, and both are read.
        count = masks.sum((1, 2, 3)).unflatten(0, shape).mean(1)  # (N,)
        lengths = torch.stack([count.floor(), count.floor() + 1])  # (2, N)
        both = [self._pool(windows, instance, masks, length[:, None].expand(shape).flatten()) for length in lengths]
        logits = self.decode(torch.cat([one.sequence for one in both]))
        readings = logits.float().softmax(2).unflatten(0, (2, *shape))  # (2, N, K, L, classes)

        # The nearer and surer one wins.
        slots = torch.arange(self.slots, device=masks.device)
        log_confidence = (readings.amax(4).log().mean(2) * (slots < lengths[..., None])).sum(2)  # (2, N)
        log_prior = -(count - lengths).square() / (2 * _COUNT_SPREAD**2)
        posterior = (_CONFIDENCE_POWER * log_confidence + log_prior).softmax(0)
        is_shorter = (posterior[0] > posterior[1])[:, None, None, None]

        # The chance that the length is right goes on the first slot. A text that outruns the slots has none.
        chance = (posterior * (lengths <= self.slots) * (posterior == posterior.amax(0))).amax(0)[:, None]  # (N, 1)
        slot_weights = torch.where(slots == 0, chance, 1.0)[:, None, :, None]
        probabilities = readings[0].where(is_shorter, readings[1]) * slot_weights
        shorter, longer = (one.characters.unflatten(0, shape)[:, 0] for one in both)
        return probabilities, shorter.where(is_shorter, longer)
