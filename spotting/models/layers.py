"""Building blocks that the architectures share. Feature maps are (batch, channels, height, width)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig


def conv(inputs: int, outputs: int, stride: int | tuple[int, int] = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        norm = nn.BatchNorm2d(channels)
        nn.init.constant_(norm.weight, 0.2)
        self.body = nn.Sequential(conv(channels, channels), nn.Conv2d(channels, channels, 3, 1, 1, bias=False), norm)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.body(features) + features, inplace=True)


def word_convolutions(config: ModelConfig) -> nn.Sequential:
    """The compact models' features of characters: 160 channels, at strides of 8 down and 4 across."""
    first, second, third, last = (config.channels(full) for full in (32, 64, 128, 160))
    return nn.Sequential(
        conv(3, first, 2, kernel=4),
        conv(first, second),
        conv(second, third, 2),
        Residual(third),
        conv(third, last, (2, 1)),
        Residual(last),
    )


class FeaturePyramid(nn.Module):
    """Merges maps, finest first and each half the size of the last, rounded up, into one at the finest scale."""

    def __init__(self, inputs: list[int], channels: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(count, channels, 1, bias=False) for count in inputs)
        self.merge = nn.ModuleList(conv(channels, channels) for _ in inputs[:-1])

    def forward(self, maps: list[Tensor]) -> Tensor:
        merged = self.lateral[-1](maps[-1])
        for level in reversed(range(len(self.merge))):
            # CUDA's autocast would widen the upsampling, and all that follows it, to single precision.
            upsampled = F.interpolate(merged, scale_factor=2.0).to(merged.dtype)
            height, width = maps[level].shape[2:]
            merged = self.merge[level](self.lateral[level](maps[level]) + upsampled[:, :, :height, :width])
        return merged


class InterleavedAttention(nn.Module):
    """GLASS's fusion (equations 1 to 3): two maps of C channels become one of 2C."""

    def __init__(self, channels: int, blocks: int = 8) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(blocks, 2 * channels // blocks, 1) * 0.02)
        self.norm = nn.BatchNorm2d(2 * channels)
        self.mix = nn.Conv2d(2 * channels, 2 * channels, 1)

    def forward(self, global_features: Tensor, local_features: Tensor) -> Tensor:
        return self.side_by_side(global_features, local_features).unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)

    def side_by_side(self, global_features: Tensor, local_features: Tensor) -> Tensor:
        """The same values with the global channels first. Reordering weights costs less than reordering maps."""
        joined, blocks = torch.cat([global_features, local_features], 1), len(self.queries)
        own = torch.eye(blocks, device=joined.device)[:, :, None].expand(-1, -1, self.queries.shape[1]).flatten(1)
        positions = joined.permute(0, 2, 3, 1).flatten(1, 2)  # (words, positions, 2C)
        attention = (positions @ uninterleaved(own * self.queries.flatten()).T).transpose(1, 2).softmax(2)
        summary = ((attention @ positions) * uninterleaved(own)).sum(1)
        summary = summary.unflatten(1, (2, -1)).transpose(1, 2).flatten(1)[:, :, None, None]
        return joined + uninterleaved(self.mix(F.relu(self.norm(summary))))


def uninterleaved(values: Tensor) -> Tensor:
    """Along axis 1: the even places, then the odd ones."""
    return values.unflatten(1, (-1, 2)).transpose(1, 2).flatten(1, 2)


class SequenceBlock(nn.Module):
    """A pre-norm transformer layer over (words, steps, channels)."""

    def __init__(self, channels: int, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(channels)
        self.project = nn.Linear(channels, 3 * channels)
        self.gather = nn.Linear(channels, channels)
        hidden = channels * 5 // 2
        self.feed = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, channels)
        )

    def forward(self, steps: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.project(self.norm(steps)).chunk(3, 2)
        )
        attention = (query @ key.transpose(2, 3) * query.shape[3] ** -0.5).softmax(3)
        steps = steps + self.gather((attention @ value).transpose(1, 2).flatten(2))
        return steps + self.feed(steps)
