"""The detector, the reader, and their training end to end."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models import wear
from spotting.models.config import ModelConfig
from spotting.models.glass_fast import layout, losses
from spotting.models.glass_fast.practice import choose_practice
from spotting.models.layers import FeaturePyramid, InterleavedAttention, Residual, SequenceBlock, conv
from spotting.models.network import Network, Stage
from spotting.models.sampling import straightened, to_device

_CONTEXT = 32  # channels of the global features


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
        self.context = nn.Conv2d(head, _CONTEXT, 1)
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


class Reader(nn.Module):
    """Fuses a word's own pixels with the detector's view of the same place, and spells it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        first, second, third, fused, sequence = (config.channels(full) for full in (32, 64, 128, 160, 256))
        self.local = nn.Sequential(
            conv(3, first, 2, kernel=4),
            conv(first, second),
            conv(second, third, 2),
            Residual(third),
            conv(third, fused, (2, 1)),
            Residual(fused),
        )
        self.widen = nn.Conv2d(_CONTEXT, fused, 1)
        self.fusion = InterleavedAttention(fused)
        self.collapse = nn.Sequential(
            nn.Conv2d(2 * fused, sequence, (layout.CONTEXT_HEIGHT, 1), bias=False), nn.BatchNorm2d(sequence)
        )
        # Order comes from convolutions, not a table of positions, so that crops may be of any width.
        self.order = nn.Conv2d(sequence, sequence, (1, 9), padding=(0, 4), groups=sequence)
        self.sequence = nn.Sequential(*(SequenceBlock(sequence) for _ in range(3)), nn.LayerNorm(sequence))
        self.class_output = nn.Linear(sequence, len(config.charset) + 1)
        self.turn_output = nn.Linear(sequence, 1)

    def logits(self, crops: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Crops (N, 3, 32, W) and context (N, 32, 4, W/4) to class logits (N, W/4, classes) and upside-down logits."""
        centred = crops - crops.mean((2, 3), keepdim=True)
        local = self.local(centred / (centred.abs().mean((1, 2, 3), keepdim=True) + 2))
        line = self.collapse(self.fusion(self.widen(context), local))
        steps = self.sequence((line + self.order(line)).flatten(2).transpose(1, 2))
        return self.class_output(steps), self.turn_output(steps.mean(1))[:, 0]

    def forward(self, crops: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """As `logits`, but from channels-last inputs to class probabilities."""
        classes, upside_down = self.logits(crops.permute(0, 3, 1, 2).float(), context.permute(0, 3, 1, 2))
        return classes.float().softmax(2), upside_down


class GlassFastNetwork(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.detector = Detector(config)
        self.reader = Reader(config)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        images = batch["images"]
        maps = self.detector(wear.recoloured(images.permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1))
        fields, context = (part.permute(0, 2, 3, 1) for part in maps)
        practice = choose_practice(batch, words, rng)
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            crops = straightened(images, practice.owners, practice.regions, layout.CROP_HEIGHT, practice.width)
            crops = wear.worn(crops, rng).contiguous(memory_format=torch.channels_last)
        regions, steps = practice.regions / layout.STRIDE, practice.width // layout.STEP
        context = straightened(context, practice.owners, regions, layout.CONTEXT_HEIGHT, steps)
        # The context has not been worn, so the reader must not come to lean on it.
        context = context * to_device(rng.random((len(crops), 1, 1, 1)) > 0.3, context)
        classes, upside_down = self.reader.logits(crops, context)
        turned, has_text = (to_device(flags, crops).float() for flags in (practice.turned, practice.lengths > 0))
        return {
            **losses.detection(fields, batch),
            "text": losses.spelling(classes, practice),
            "upside_down": 0.5 * F.binary_cross_entropy_with_logits(upside_down.float(), turned, has_text),
        }

    def stages(self) -> dict[str, Stage]:
        crops = torch.zeros(3, layout.CROP_HEIGHT, layout.CROP_WIDTH, 3, dtype=torch.uint8)
        context = torch.zeros(3, layout.CONTEXT_HEIGHT, layout.CROP_WIDTH // layout.STEP, _CONTEXT)
        return {
            # In 8 bits the detector moves boxes enough to change over 2% of the words.
            "detector": Stage((torch.zeros(1, 256, 384, 3, dtype=torch.uint8),), ((1, 2),)),
            "reader": Stage((crops, context), ((0, 2), (0, 2)), eight_bit=True),
        }
