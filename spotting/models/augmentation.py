"""Augmentation that is cheap on the training device, and new each time a batch is used.

Pictures are float tensors (N, 3, height, width) from 0 to 255. Every draw comes from the given generator.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotting.models.sampling import to_device


def recoloured(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    """Shuffle channels, drain colour, change contrast and brightness, and now and then invert."""
    count = len(pictures)
    shuffles = rng.permuted(np.tile(np.arange(3), (count, 1)), axis=1)
    mix = np.where(rng.random((count, 1, 1)) < 0.3, np.eye(3)[shuffles], np.eye(3))
    saturation = rng.uniform(0.3, 1.3, (count, 1, 1)) * (rng.random((count, 1, 1)) > 0.08)
    gain = np.exp(rng.normal(-0.08, 0.2, (count, 1, 1))) * np.where(rng.random((count, 1, 1)) < 0.1, -1, 1)
    mix = gain * (saturation * mix + (1 - saturation) / 3) * rng.normal(1, 0.04, (count, 3, 1))
    shift = 128 - 128 * mix.sum(2) + rng.normal(0, 14, (count, 1))
    columns = to_device(mix.transpose(2, 0, 1).astype(np.float32), pictures)[..., None, None]
    result = to_device(shift.astype(np.float32), pictures)[..., None, None]
    for channel in range(3):
        result = torch.addcmul(result, pictures[:, channel : channel + 1], columns[channel])
    return result.clamp_(0, 255)


def degraded(crops: Tensor, rng: np.random.Generator, blurred_share: float = 0.25) -> Tensor:
    """Recolour word crops, then blur, shade, scratch and add grain to some."""
    count, _, height, width = crops.shape
    generator = torch.Generator(crops.device).manual_seed(int(rng.integers(2**62)))

    def amounts(share: float, high: float) -> Tensor:
        drawn = rng.uniform(0, high, count) * (rng.random(count) < share)
        return to_device(drawn.astype(np.float32), crops)[:, None, None, None]

    def grain(rows: int, columns: int) -> Tensor:
        field = torch.randn(count, 1, rows, columns, device=crops.device, generator=generator)
        return _stretching(rows, height, crops.device).T @ field @ _stretching(columns, width, crops.device)

    crops = recoloured(crops, rng)
    softened = F.avg_pool2d(crops, 3, 1, 1, count_include_pad=False)
    crops = crops.lerp(
        F.avg_pool2d(softened, (3, 5), 1, (1, 2), count_include_pad=False), amounts(blurred_share, 1.2).clamp(0, 1)
    )
    # A tone curve after the blur thickens or thins strokes, as over- and under-exposure do.
    crops = 255 * (crops / 255).clamp_(1e-4) ** (amounts(0.25, 0.9) - amounts(0.25, 0.7)).exp()
    spread, mean = torch.std_mean(crops, (2, 3), keepdim=True)
    crops = crops.lerp(mean, ((grain(4, 12) - 1.1) * amounts(0.15, 2)).clamp_(0, 0.9))
    marks = grain(2, 5) * amounts(0.3, 0.8) + grain(height // 2, width // 2) * amounts(0.3, 0.3)
    return torch.addcmul(crops, marks, spread).clamp_(0, 255)


@cache
def _stretching(knots: int, size: int, device: torch.device) -> Tensor:
    """(knots, size): linear interpolation as a matrix. CUDA's own resizing walks a batch of small maps serially."""
    return F.interpolate(torch.eye(knots, device=device)[None], size, mode="linear")[0]
