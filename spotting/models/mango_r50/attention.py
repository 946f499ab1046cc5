"""Position-aware mask attention (equations 1, 3, 4 and 6) and the sequence decoder (equation 5).

Each of B images has Q chosen cells, L character slots, and a map of h x w positions with C channels.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.layers import SyncBatchNorm, conv


class Branches(NamedTuple):
    """What all the cells of an image share."""

    grid: Tensor  # (B, S * S, C), row by row: each cell's kernels come from it
    keys: Tensor  # (B, C, h, w): what the kernels are applied to
    values: Tensor  # (B, C, h, w): what is pooled


class Attended(NamedTuple):
    instance: Tensor  # (B, Q, h, w), from 0 to 1
    characters: Tensor  # (B, Q, L, h, w), from 0 to 1
    sequence: Tensor  # (B, Q, L, C)


def with_coordinates(features: Tensor) -> Tensor:
    """CoordConv: two more channels, x and y from -1 to 1. They let a kernel tell two like words apart."""
    batch, _, height, width = features.shape
    x, y = (torch.linspace(-1, 1, count, device=features.device) for count in (width, height))
    coordinates = torch.stack(torch.meshgrid(x, y, indexing="xy")).to(features.dtype)
    return torch.cat([features, coordinates.expand(batch, -1, -1, -1)], 1)


def _tower(inputs: int, channels: int) -> nn.Sequential:
    return nn.Sequential(*(conv(count, channels, norm=SyncBatchNorm) for count in (inputs, *[channels] * 3)))


class MaskAttention(nn.Module):
    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        self._grid, self._masks = config.grid, 1 + config.max_length
        self.grid_tower = _tower(channels + 2, channels)
        self.key_tower = _tower(channels + 2, channels)
        self.value_tower = _tower(channels, channels)
        self.kernel_output = nn.Linear(channels, self._masks * channels)
        nn.init.normal_(self.kernel_output.weight, std=0.3 / channels)
        nn.init.zeros_(self.kernel_output.bias)

    def branches(self, features: Tensor) -> Branches:
        placed = with_coordinates(features)
        cells = F.interpolate(placed, (self._grid, self._grid), mode="bilinear")
        return Branches(self.grid_tower(cells).flatten(2).mT, self.key_tower(placed), self.value_tower(features))

    def forward(self, branches: Branches, cells: Tensor) -> Attended:
        """For the cells numbered `cells`, (B, Q)."""
        # Equation 6 comes first, so that no mask is computed for a cell without text.
        chosen = branches.grid.take_along_dim(cells[..., None], 1)  # (B, Q, C)
        kernels = self.kernel_output(chosen).unflatten(2, (self._masks, -1))  # (B, Q, 1 + L, C)
        logits = kernels.flatten(1, 2) @ branches.keys.flatten(2)  # (B, Q * (1 + L), h * w)
        masks = logits.unflatten(1, (-1, self._masks)).float().sigmoid()

        instance = masks[:, :, 0]  # equation 1
        characters = masks[:, :, 1:] * instance[:, :, None]  # equation 3: (B, Q, L, h * w)

        # Equation 4, as a mean: a character gives the same features at any size, and an empty slot gives none.
        weights = characters / (characters.sum(3, keepdim=True) + 1)
        sequence = weights.flatten(1, 2) @ branches.values.flatten(2).mT  # (B, Q * L, C)
        size = branches.keys.shape[2:]
        return Attended(
            instance.unflatten(2, size), characters.unflatten(3, size), sequence.unflatten(1, characters.shape[1:3])
        )


class SequenceDecoder(nn.Module):
    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, channels, 2, batch_first=True, bidirectional=True)
        self.class_output = nn.Linear(2 * channels, len(config.charset) + 1)

    def forward(self, sequence: Tensor) -> Tensor:
        """(N, L, C) to logits (N, L, classes), where class 0 is the end."""
        return self.class_output(self.lstm(sequence)[0]).float()
