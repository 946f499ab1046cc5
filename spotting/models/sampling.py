"""`resampling` for tensors: on the training device with gradients, and on a GPU when reading."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotting.geometry import outlines, resampling


def to_device(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(like.device, non_blocking=True)


def straightened(maps: Tensor, owners: np.ndarray, regions: np.ndarray, height: int, width: int) -> Tensor:
    """(N, channels, height, width): each region, cut from the map of `maps` (batch, H, W, channels) that owns it."""
    batch, rows, columns, channels = maps.shape
    # Maps are stacked into one tall picture, so each halving must keep them apart.
    deepest = min((side & -side if batch > 1 else side).bit_length() - 1 for side in (rows, columns))
    levels = np.minimum(outlines.pyramid_levels(regions, height), deepest)
    with torch.autocast(maps.device.type, enabled=False):
        tall = maps.reshape(1, batch * rows, columns, channels).permute(0, 3, 1, 2).float()
        weights = [to_device(part, maps) for part in outlines.grid_weights(height, width)]
        cuts = []
        for level in range(levels.max() + 1):
            tall = F.avg_pool2d(tall, 2) if level else tall
            if (chosen := levels == level).any():
                x, y = outlines.sampling_grid(to_device(regions[chosen], maps), *weights).unbind(-1)
                edge, above = 2**level / 2, to_device(owners[chosen] * np.float32(rows), maps).float()[:, None, None]
                down, across = (side << level for side in tall.shape[2:])
                grid = torch.stack([x / across, (y.clamp(edge, rows - edge) + above) / down], -1) * 2 - 1
                cut = F.grid_sample(tall, grid.flatten(0, 1)[None], padding_mode="border", align_corners=False)
                cuts.append(cut[0].unflatten(1, (-1, height)).permute(1, 2, 3, 0))
        order = np.argsort(np.argsort(levels, kind="stable"))
        return torch.cat(cuts).index_select(0, to_device(order, maps)).permute(0, 3, 1, 2)


@resampling.straightened.register
def _straightened_picture(picture: Tensor, regions: np.ndarray, height: int, width: int) -> Tensor:
    owners = np.zeros(len(regions), np.int64)
    return straightened(picture[None], owners, regions.astype(np.float32), height, width).permute(0, 2, 3, 1)


@resampling.resized.register
def _resized_picture(picture: Tensor, width: int, height: int) -> Tensor:
    planes = picture.permute(2, 0, 1)[None].float()
    while planes.shape[3] >= 2 * width and planes.shape[2] >= 2 * height:
        planes = F.avg_pool2d(planes, 2)
    return F.interpolate(planes, (height, width), mode="bilinear")[0].permute(1, 2, 0).round().to(picture.dtype)
