"""The detector, the reader, and their training end to end."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models import augmentation
from spotting.models.config import ModelConfig
from spotting.models.dense import layout, losses
from spotting.models.dense.detector import CONTEXT, Detector, detector_stage
from spotting.models.glass_fast.crops import CONTEXT_HEIGHT, CROP_HEIGHT, CROP_WIDTH, STEP
from spotting.models.glass_fast.word_batch import choose_practice, spelling_loss
from spotting.models.layers import InterleavedAttention, SequenceBlock, uninterleaved, word_convolutions
from spotting.models.network import Network, Stage
from spotting.models.sampling import straightened, to_device


class Reader(nn.Module):
    """Fuses a word's own pixels with the detector's view of the same place, and spells it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        fused, sequence = config.channels(160), config.channels(256)
        self.local = word_convolutions(config)
        self.widen = nn.Conv2d(CONTEXT, fused, 1)
        self.fusion = InterleavedAttention(fused)
        self.collapse = nn.Sequential(
            nn.Conv2d(2 * fused, sequence, (CONTEXT_HEIGHT, 1), bias=False), nn.BatchNorm2d(sequence)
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
        fused = self.fusion.side_by_side(self.widen(context), local)
        convolution, norm = cast(tuple[nn.Conv2d, nn.Module], self.collapse)
        line = norm(F.conv2d(fused, uninterleaved(convolution.weight), convolution.bias))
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
        maps = self.detector(augmentation.recoloured(images.permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1))
        fields, context = (part.permute(0, 2, 3, 1) for part in maps)
        practice = choose_practice(batch, words, rng)
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            crops = straightened(images, practice.owners, practice.regions, CROP_HEIGHT, practice.width)
            crops = augmentation.worn(crops, rng).contiguous(memory_format=torch.channels_last)
        regions, steps = practice.regions / layout.STRIDE, practice.width // STEP
        context = straightened(context, practice.owners, regions, CONTEXT_HEIGHT, steps)
        # The context has not been worn, so the reader must not come to lean on it.
        context = context * to_device(rng.random((len(crops), 1, 1, 1)) > 0.3, context)
        classes, upside_down = self.reader.logits(crops, context)
        turned, has_text = (to_device(flags, crops).float() for flags in (practice.turned, practice.lengths > 0))
        return {
            **losses.detection(fields, batch),
            "text": spelling_loss(classes, practice),
            "upside_down": 0.5 * F.binary_cross_entropy_with_logits(upside_down.float(), turned, has_text),
        }

    def stages(self) -> dict[str, Stage]:
        crops = torch.zeros(3, CROP_HEIGHT, CROP_WIDTH, 3, dtype=torch.uint8)
        context = torch.zeros(3, CONTEXT_HEIGHT, CROP_WIDTH // STEP, CONTEXT)
        return {
            "detector": detector_stage(),
            "reader": Stage((crops, context), ((0, 2), (0, 2)), eight_bit=("local", "sequence")),
        }
