"""The compact backbone, feature pyramid and dense head."""

import torch
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.dense import layout
from spotting.models.layers import FeaturePyramid, Residual, conv
from spotting.models.network import Stage


def detector_stage(eight_bit: tuple[str, ...] = ("stem", "levels", "pyramid")) -> Stage:
    return Stage((torch.zeros(1, 256, 384, 3, dtype=torch.uint8),), ((1, 2),), eight_bit)


class Detector(nn.Module):
    """Narrow, plain 3 x 3 convolutions: CPUs run them over twice as fast, for each multiply, as depthwise ones."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        stem, head = config.channels(48), config.channels(64)
        widths = [config.channels(full) for full in (64, 96, 128, 128)]  # at strides 8, 16, 32 and 64
        self.stem = conv(3, stem, stride=4, kernel=6)
        self.levels = nn.ModuleList(
            nn.Sequential(conv(inputs, outputs, 2), *(Residual(outputs) for _ in range(depth)))
            for inputs, outputs, depth in zip([stem, *widths], widths, (1, 2, 2, 2), strict=False)
        )
        self.pyramid = FeaturePyramid(widths, head)
        self.fields_output = nn.Conv2d(head, 4 * layout.FIELDS, 1)
        self.context = nn.Conv2d(head, layout.CONTEXT, 1)
        assert self.fields_output.bias is not None
        nn.init.normal_(self.fields_output.weight, std=0.01)
        nn.init.constant_(self.fields_output.bias[layout.CORE :: layout.FIELDS], -3.0)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Images (B, H, W, 3), 0 to 255, to fields (B, 2 * 2 * FIELDS, H/8, W/8) and context (B, 32, H/8, W/8)."""
        features, maps = self.stem(images.permute(0, 3, 1, 2).float() - 128), []
        for level in self.levels:
            maps.append(features := level(features))
        merged = self.pyramid(maps)
        return self.fields_output(merged), self.context(merged)
