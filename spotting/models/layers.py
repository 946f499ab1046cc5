"""Building blocks that the architectures share. Feature maps are (batch, channels, height, width)."""

from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig

type Norm = Callable[[int], nn.BatchNorm2d | nn.GroupNorm]


class SyncBatchNorm(nn.BatchNorm2d):
    """Batch norm over the batches of all workers, each of which has too few images for statistics of its own.

    PyTorch's own runs only on GPUs. This is Detectron2's NaiveSyncBatchNorm in method, for batches of unlike sizes.
    """

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and dist.is_initialized() and dist.get_world_size() > 1):
            return super().forward(features)
        total = features.sum((0, 2, 3), dtype=torch.float32)  # (C,)
        squares = torch.linalg.vector_norm(features, dim=(0, 2, 3), dtype=torch.float32).square()
        count = torch.full_like(total, features[:, 0].numel())
        total, squares, count = _SumOverWorkers.apply(torch.stack([total, squares, count]))
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)

        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        with torch.no_grad():
            self.get_buffer("num_batches_tracked").add_(1)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * scale
        return torch.addcmul(shift[:, None, None], features, scale[:, None, None]).to(features.dtype)


class _SumOverWorkers(torch.autograd.Function):
    """Every worker's loss depends on the sum, so its gradient is a sum over the workers too."""

    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        dist.all_reduce(values := values.clone())
        return values

    @staticmethod
    def backward(_: object, gradient: Tensor) -> Tensor:
        return _SumOverWorkers.apply(gradient)


def layer_norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(1, channels)


def conv(
    inputs: int, outputs: int, stride: int | tuple[int, int] = 1, kernel: int = 3, norm: Norm = nn.BatchNorm2d
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, norm(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, channels: int, norm: Norm = nn.BatchNorm2d) -> None:
        super().__init__()
        last_norm = norm(channels)
        nn.init.constant_(last_norm.weight, 0.2)
        self.body = nn.Sequential(
            conv(channels, channels, norm=norm), nn.Conv2d(channels, channels, 3, 1, 1, bias=False), last_norm
        )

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
    """GLASS's fusion (equations 1 to 3): two maps of C channels become one of 2C.

    It is GCNet's global context block with k heads: one vector for each word is added at every position.
    The weights are in interleaved order: global 0, local 0, global 1, local 1 and so on.
    """

    def __init__(self, channels: int, blocks: int = 8, norm: Norm = nn.BatchNorm2d) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(blocks, 2 * channels // blocks, 1) * 0.02)  # v of equation 2
        self.norm = norm(2 * channels)
        self.mix = nn.Conv2d(2 * channels, 2 * channels, 1)  # w of equation 3

    def forward(self, global_features: Tensor, local_features: Tensor) -> Tensor:
        """(N, C, H, W) twice to (N, 2C, H, W), interleaved."""
        return interleaved(self.side_by_side(global_features, local_features))

    def side_by_side(self, global_features: Tensor, local_features: Tensor) -> Tensor:
        """The same values with the global channels first. Reordering weights costs less than reordering maps."""
        joined = torch.cat([global_features, local_features], 1)  # (N, 2C, H, W)
        positions = joined.permute(0, 2, 3, 1).flatten(1, 2)  # (N, HW, 2C)

        # Equation 1: each block is a run of interleaved channels.
        blocks, block_size, _ = self.queries.shape
        in_block = torch.eye(blocks, device=joined.device)[:, :, None].expand(-1, -1, block_size).flatten(1)  # (k, 2C)
        queries = uninterleaved(in_block * self.queries.flatten())  # (k, 2C), zero outside each block

        # Equation 2: each block weighs the positions, and pools its own channels over them.
        attention = (positions @ queries.T).transpose(1, 2).softmax(2)  # (N, k, HW)
        pooled = attention @ positions  # (N, k, 2C)
        context = interleaved((pooled * uninterleaved(in_block)).sum(1))[:, :, None, None]  # (N, 2C, 1, 1)

        # Equation 3.
        return joined + uninterleaved(self.mix(F.relu(self.norm(context))))


def interleaved(values: Tensor) -> Tensor:
    """Along axis 1: the first half goes to the even places, and the second to the odd ones."""
    return values.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def uninterleaved(values: Tensor) -> Tensor:
    """The inverse of `interleaved`."""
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
