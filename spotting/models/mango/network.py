"""mango-fast and the first mango-r50: a centre-line branch, and attention over one shared feature map."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.geometry import outlines
from spotting.models import augmentation
from spotting.models.config import ModelConfig
from spotting.models.dense import layout
from spotting.models.dense.detector import Detector, detector_stage
from spotting.models.dense.losses import detection
from spotting.models.mango.glyphs import Glyphs
from spotting.models.mango.heads import Reader
from spotting.models.mango.losses import WordTargets, mean_losses, reading_losses, words_of
from spotting.models.mango.windows import stride_of
from spotting.models.network import Network, Stage


class FullDetector(nn.Module):
    """The first mango-r50's: ResNet-50 and FPN. Gives the dense fields, and the stride-4 map x."""

    def __init__(self, config: ModelConfig) -> None:
        from spotting.models.resnet import ResNetPyramid

        super().__init__()
        self.backbone = ResNetPyramid(config, levels=1)
        channels = self.channels = self.backbone.channels

        def layer(kernel: tuple[int, int] = (3, 3)) -> nn.Sequential:
            convolution = nn.Conv2d(channels, channels, kernel, padding="same", bias=False)
            return nn.Sequential(convolution, nn.GroupNorm(channels // 8, channels), nn.ReLU(inplace=True))

        self.line = nn.Sequential(layer(), layer((1, 7)), layer())
        self.fields_output = nn.Conv2d(channels, layout.FIELDS, 1)
        self.tower = nn.Sequential(*(layer() for _ in range(4)))
        assert self.fields_output.bias is not None
        nn.init.normal_(self.fields_output.weight, std=0.01)
        nn.init.constant_(self.fields_output.bias[layout.CORE : layout.CORE + 1], -3.0)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        [finest] = self.backbone(images)
        fields = F.pixel_unshuffle(self.fields_output(self.line(finest)), 2)
        return fields.unflatten(1, (layout.FIELDS, 4)).transpose(1, 2).flatten(1, 2), self.tower(finest)


class MangoNetwork(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._stride = stride_of(config.architecture)
        self.detector: FullDetector | Detector
        self.glyphs: Glyphs | None
        if config.architecture == "mango-r50":
            self.detector, self.glyphs = FullDetector(config), None
        else:
            self.detector, self.glyphs = Detector(config), Glyphs(config)
            self.detector.context.requires_grad_(False)
        self._channels = config.channels(256)
        self.reader = Reader(config, self._channels)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        pictures, losses = augmentation.recoloured(batch["images"].permute(0, 3, 1, 2), rng), {}
        if self.glyphs is None or self.detector.training:
            fields, maps = (part.permute(0, 2, 3, 1) for part in self.detector(pictures.permute(0, 2, 3, 1)))
            losses = detection(fields, batch)
        if self.glyphs is not None:
            maps = self.glyphs.maps(pictures)
        targets = _sampled_words(batch, words, rng)
        return losses | mean_losses(reading_losses(self.reader, maps, self._stride, targets), targets.lengths)

    def stages(self) -> dict[str, Stage]:
        if self.glyphs is None:
            return {}
        return {
            "detector": detector_stage(),
            "glyphs": self.glyphs.stage(),
            "reader": reader_stage(self._channels),
        }

    def adoptable(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights if self.glyphs is None else Glyphs.renamed(weights)


def reader_stage(channels: int) -> Stage:
    example = (torch.zeros(3, 6, 24, channels), torch.zeros(3, 6, 24, 2), torch.zeros(3, 2, channels))
    return Stage(example, ((0, 1, 2), (0, 1, 2), (0, 1)))


def _sampled_words(batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> WordTargets:
    parts = words_of(batch, "owners", "outlines", "cells", "classes", "lengths", "chars")
    chosen = rng.permutation(len(parts[0]))[:words]
    owners, truths, cells, classes, lengths, chars = (part[chosen] for part in parts)
    return WordTargets(owners, truths, outlines.misplaced(truths, np.zeros(4), rng), cells, classes, lengths, chars)
