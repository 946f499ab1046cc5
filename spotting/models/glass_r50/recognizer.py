"""Global and local features of each box, their fusion, and an ASTER-style attention decoder.

Shapes are for the paper's `crop_side`, 128.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.glass_r50 import rotated
from spotting.models.layers import InterleavedAttention, Residual, SyncBatchNorm, conv, layer_norm


def local_network(config: ModelConfig) -> nn.Sequential:
    """A recognition ResNet: (N, 3, 128, 128) to (N, 256, 8, 32)."""
    first, inputs = config.channels(16), config.channels(32)
    layers: list[nn.Module] = [conv(3, first, norm=SyncBatchNorm), conv(first, inputs, norm=SyncBatchNorm)]
    for pool, full_width, depth in (((2, 2), 64, 1), ((2, 2), 128, 2), ((2, 1), 256, 8)):
        outputs = config.channels(full_width)
        layers += [nn.MaxPool2d(pool), conv(inputs, outputs, norm=SyncBatchNorm)]
        layers += [Residual(outputs, SyncBatchNorm) for _ in range(depth)]
        inputs = outputs
    return nn.Sequential(*layers, conv(inputs, inputs, (2, 1), norm=SyncBatchNorm))


def _fusion(channels: int) -> InterleavedAttention:
    """As in GCNet: a layer norm, and a start at zero, where the fusion is plain concatenation."""
    fusion = InterleavedAttention(channels, norm=layer_norm)
    for weight in fusion.mix.parameters():
        nn.init.zeros_(weight)
    return fusion


class AttentionDecoder(nn.Module):
    """Class 0 both starts and ends a text."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.class_input = nn.Embedding(classes, channels)
        self.keys, self.query = nn.Linear(channels, channels), nn.Linear(channels, channels)
        self.energy = nn.Linear(channels, 1, bias=False)
        self.cell = nn.GRUCell(2 * channels, channels)
        self.class_output = nn.Linear(channels, classes)
        # With PyTorch's defaults the attention starts flat, and the last character drowns the glimpse.
        gains = {self.keys: 1.7, self.query: 1.7, self.energy: 6, self.class_input: 0.2, self.class_output: 2}
        for layer, gain in gains.items():
            layer.get_parameter("weight").data *= gain
        self.cell.weight_ih.data *= 2

    def forward(self, columns: Tensor, steps: int, teacher: Tensor | None = None) -> Tensor:
        """Logits (N, steps, classes) from `columns` (N, 32, C). Without a `teacher` it stops once all texts end."""
        keys, state, logits = self.keys(columns), torch.zeros_like(columns[:, 0]), []
        last = torch.zeros(len(columns), dtype=torch.long, device=columns.device)
        has_ended = last > 0
        for step in range(steps):
            attention = self.energy((keys + self.query(state)[:, None]).tanh()).softmax(1)  # (N, 32, 1)
            glimpse = (attention * columns).sum(1)  # (N, C)
            state = self.cell(torch.cat([glimpse, self.class_input(last)], 1), state)
            logits.append(self.class_output(state))
            last = logits[-1].argmax(1) if teacher is None else teacher[:, step]
            if teacher is None and (has_ended := has_ended | (last == 0)).all():
                break
        return F.pad(torch.stack(logits, 1).float(), (0, 0, 0, steps - len(logits)))


class Recognizer(nn.Module):
    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        side = config.crop_side
        self._crop, self._features = (side, side), (side // 16, side // 4)
        sources = 1 if config.features in ("global", "local") else 2
        self.blend = None if config.features == "local" else nn.Conv2d(2 * channels, channels, 1)
        is_first_revision = config.revision == 1
        self.local = None if config.features == "global" else local_network(config)
        self.fusion = None
        if config.features == "fused":
            self.fusion = InterleavedAttention(channels) if is_first_revision else _fusion(channels)
        self.encoder = nn.Sequential(
            conv(sources * channels, channels, norm=SyncBatchNorm), conv(channels, channels, (2, 1), norm=SyncBatchNorm)
        )
        self.lstms = nn.ModuleList(nn.LSTM(channels, channels, batch_first=True, bidirectional=True) for _ in range(2))
        self.joins = nn.ModuleList(nn.Linear(2 * channels, channels) for _ in range(2))
        self.decoder = AttentionDecoder(channels, len(config.charset) + 1)
        self.direction_output = None if is_first_revision else nn.Linear(channels, 1)

    def upside_down(self, columns: Tensor) -> Tensor:
        """Logits (N,) that each word's `columns` (N, 32, C) show it upside down."""
        assert self.direction_output is not None
        return self.direction_output(columns.mean(1))[:, 0].float()

    def global_map(self, levels: list[Tensor]) -> Tensor:
        """(B, C, H/4, W/4), from P2 and P3."""
        if self.blend is None:
            return levels[0]
        return self.blend(torch.cat([levels[0], F.interpolate(levels[1], levels[0].shape[2:])], 1))

    def columns(self, images: Tensor, global_map: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """(N, 32, C) for each image's `boxes`. `images` are (B, H, W, 3)."""
        sources = []
        if self.blend is not None:
            pairs = zip(global_map, boxes, strict=True)
            sources.append(torch.cat([rotated.roi_align(part, own, self._features, 4) for part, own in pairs]))
        if self.local is not None:
            pairs = zip(images.permute(0, 3, 1, 2), boxes, strict=True)
            crops = torch.cat([rotated.roi_align(image, own, self._crop, 1) for image, own in pairs])
            sources.append(self.local((crops.contiguous(memory_format=torch.channels_last) - 128) / 64))
        joined = self.fusion(*sources) if self.fusion else torch.cat(sources, 1)
        columns = self.encoder(joined).mean(2).transpose(1, 2)
        for lstm, join in zip(self.lstms, self.joins, strict=True):
            columns = columns + join(lstm(columns)[0])
        return columns
