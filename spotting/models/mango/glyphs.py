"""The compact models' feature map x: one position for each 4 x 8 pixels, from the picture alone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.layers import word_convolutions
from spotting.models.network import Stage


class Glyphs(nn.Module):
    """The convolutions of glass-fast's reader, run over a whole picture and not over crops."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.channels = config.channels(256)
        self.local = word_convolutions(config)
        self.collapse = nn.Sequential(
            nn.Conv2d(config.channels(160), self.channels, (4, 1), bias=False), nn.BatchNorm2d(self.channels)
        )

    def maps(self, pictures: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, H/8, W/4, C)."""
        with torch.autocast(pictures.device.type, enabled=False):
            # Each colour is a picture of its own, or OpenVINO would loop over the three of each pixel.
            colours = pictures.flatten(0, 1)[:, None]
            centred = colours - _enlarged(_surroundings(colours))
            spread = _surroundings(centred.abs()).unflatten(0, (-1, 3)).mean(1)
            levelled = centred[:, 0].unflatten(0, (-1, 3)) / _enlarged(spread + 2)
        return self.collapse(F.pad(self.local(levelled), (0, 0, 1, 2))).permute(0, 2, 3, 1)

    def forward(self, pictures: Tensor) -> tuple[Tensor]:
        return (self.maps(pictures.permute(0, 3, 1, 2).float()),)

    def stage(self) -> Stage:
        return Stage((torch.zeros(1, 128, 256, 3, dtype=torch.uint8),), ((1, 2),), eight_bit=("local", "collapse"))

    @staticmethod
    def renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Another model's weights, with glass-fast's reader in this module's place."""
        moved = {name.replace("reader.", "glyphs.", 1): part for name, part in weights.items()}
        if "glyphs.widen.weight" not in moved:
            return weights
        # Fusion interleaves global and local channels.
        return moved | {"glyphs.collapse.0.weight": moved["glyphs.collapse.0.weight"][:, 1::2]}


def _surroundings(pictures: Tensor) -> Tensor:
    """At stride 8: the mean over 24 x 40 pixels."""
    return F.avg_pool2d(F.avg_pool2d(pictures, 8), (3, 5), 1, (1, 2), count_include_pad=False)


def _enlarged(coarse: Tensor) -> Tensor:
    """Eight times, bilinearly. As two products with each value's neighbours, it is several times faster on OpenVINO."""
    places, neighbours = (torch.arange(count, device=coarse.device) for count in (8, 3))
    mix = (1 - ((places + 4.5) / 8 - neighbours[:, None]).abs()).clamp(min=0)  # (3, 8)
    edged = F.pad(coarse, (1, 1, 1, 1), mode="replicate")
    wide = (torch.stack([edged[..., :-2], edged[..., 1:-1], edged[..., 2:]], 4) @ mix).flatten(3)
    return (mix.T @ torch.stack([wide[:, :, :-2], wide[:, :, 1:-1], wide[:, :, 2:]], 3)).flatten(2, 3)
