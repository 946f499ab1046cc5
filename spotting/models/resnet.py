"""The full-size models' backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.models.resnet import Bottleneck, ResNet
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.layers import SyncBatchNorm


class ResNetPyramid(nn.Module):
    """ResNet-50 and a feature pyramid. Gives the finest `levels` of P2 to P6, at strides 4 to 64."""

    def __init__(self, config: ModelConfig, levels: int) -> None:
        super().__init__()
        widths, self.channels = [config.channels(full) for full in (64, 128, 256, 512)], config.channels(256)
        self.resnet = ResNet(
            Bottleneck,  # type: ignore[arg-type]
            (3, 4, 6, 3),
            num_classes=0,
            channels=tuple(widths),
            norm_layer=SyncBatchNorm,
        )
        self.lateral = nn.ModuleList(nn.Conv2d(4 * width, self.channels, 1) for width in widths)
        self.smooth = nn.ModuleList(nn.Conv2d(self.channels, self.channels, 3, padding=1) for _ in widths[:levels])
        self._levels = levels
        self.register_buffer("mean", torch.tensor([123.675, 116.28, 103.53]), persistent=False)
        self.register_buffer("spread", torch.tensor([58.395, 57.12, 57.375]), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """From images (B, H, W, 3), 0 to 255."""
        pictures = ((images.float() - self.get_buffer("mean")) / self.get_buffer("spread")).permute(0, 3, 1, 2)
        maps: Any = self.resnet.forward_intermediates(pictures, indices=4, intermediates_only=True)
        merged = [self.lateral[-1](maps[-1])]
        for level in (2, 1, 0):
            upsampled = F.interpolate(merged[0], maps[level].shape[2:]).to(merged[0].dtype)
            merged.insert(0, self.lateral[level](maps[level]) + upsampled)
        pyramid = [smooth(level) for smooth, level in zip(self.smooth, merged, strict=False)]
        return [*pyramid, pyramid[-1][:, :, ::2, ::2]][: self._levels]
