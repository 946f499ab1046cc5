"""Global and local features of each box, their fusion, and an ASTER-style attention decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.glass_r50 import rotated
from spotting.models.layers import InterleavedAttention, Residual, conv

_CROP, _FEATURES = (128, 128), (8, 32)


def local_network(config: ModelConfig) -> nn.Sequential:
    """A recognition ResNet: (N, 3, 128, 128) to (N, 256, 8, 32)."""
    widths = [config.channels(full) for full in (16, 32, 64, 128, 256)]
    layers: list[nn.Module] = [conv(3, widths[0]), conv(widths[0], widths[1])]
    for inputs, outputs, pool, depth in zip(widths[1:], widths[2:], ((2, 2), (2, 2), (2, 1)), (1, 2, 8), strict=False):
        layers += [nn.MaxPool2d(pool), conv(inputs, outputs), *(Residual(outputs) for _ in range(depth))]
    return nn.Sequential(*layers, conv(widths[4], widths[4], (2, 1)))


class AttentionDecoder(nn.Module):
    """Class 0 both starts and ends a text."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.class_input = nn.Embedding(classes, channels)
        self.keys, self.query = nn.Linear(channels, channels), nn.Linear(channels, channels)
        self.energy = nn.Linear(channels, 1, bias=False)
        self.cell = nn.GRUCell(2 * channels, channels)
        self.class_output = nn.Linear(channels, classes)

    def forward(self, columns: Tensor, steps: int, teacher: Tensor | None = None) -> Tensor:
        """Logits (N, steps, classes) from `columns` (N, 32, C). Without a `teacher` it stops once all texts end."""
        keys, state, logits = self.keys(columns), torch.zeros_like(columns[:, 0]), []
        last = torch.zeros(len(columns), dtype=torch.long, device=columns.device)
        has_ended = last > 0
        for step in range(steps):
            attention = self.energy((keys + self.query(state)[:, None]).tanh()).softmax(1)
            state = self.cell(torch.cat([(attention * columns).sum(1), self.class_input(last)], 1), state)
            logits.append(self.class_output(state))
            last = logits[-1].argmax(1) if teacher is None else teacher[:, step]
            if teacher is None and (has_ended := has_ended | (last == 0)).all():
                break
        return F.pad(torch.stack(logits, 1).float(), (0, 0, 0, steps - len(logits)))


class Recognizer(nn.Module):
    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        sources = 1 if config.features in ("global", "local") else 2
        self.blend = None if config.features == "local" else nn.Conv2d(2 * channels, channels, 1)
        self.local = None if config.features == "global" else local_network(config)
        self.fusion = InterleavedAttention(channels) if config.features == "fused" else None
        self.encoder = nn.Sequential(conv(sources * channels, channels), conv(channels, channels, (2, 1)))
        self.lstms = nn.ModuleList(nn.LSTM(channels, channels, batch_first=True, bidirectional=True) for _ in range(2))
        self.joins = nn.ModuleList(nn.Linear(2 * channels, channels) for _ in range(2))
        self.decoder = AttentionDecoder(channels, len(config.charset) + 1)

    def global_map(self, levels: list[Tensor]) -> Tensor:
        """(B, C, H/4, W/4), from P2 and P3."""
        if self.blend is None:
            return levels[0]
        return self.blend(torch.cat([levels[0], F.interpolate(levels[1], levels[0].shape[2:])], 1))

    def columns(self, images: Tensor, global_map: Tensor, boxes: list[Tensor]) -> Tensor:
        """(N, 32, C) for each image's `boxes`. `images` are (B, H, W, 3)."""
        sources = []
        if self.blend is not None:
            pairs = zip(global_map, boxes, strict=True)
            sources.append(torch.cat([rotated.roi_align(part, own, _FEATURES, 4) for part, own in pairs]))
        if self.local is not None:
            pairs = zip(images.permute(0, 3, 1, 2), boxes, strict=True)
            crops = torch.cat([rotated.roi_align(image, own, _CROP, 1) for image, own in pairs])
            sources.append(self.local((crops.contiguous(memory_format=torch.channels_last) - 128) / 64))
        joined = self.fusion(*sources) if self.fusion else torch.cat(sources, 1)
        columns = self.encoder(joined).mean(2).transpose(1, 2)
        for lstm, join in zip(self.lstms, self.joins, strict=True):
            columns = columns + join(lstm(columns)[0])
        return columns
