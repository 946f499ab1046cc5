"""mango-r50's parts, their training (equations 7 and 8), and reading."""

import numpy as np
import torch
from torch import Tensor, nn

from spotting.models import augmentation
from spotting.models.config import ModelConfig
from spotting.models.glass_r50.rotated import roi_align
from spotting.models.layers import SyncBatchNorm, conv
from spotting.models.mango.losses import dice
from spotting.models.mango_r50.attention import Attended, MaskAttention, SequenceDecoder
from spotting.models.mango_r50.centre_lines import STRIDE
from spotting.models.network import Network
from spotting.models.resnet import ResNetPyramid
from spotting.models.sampling import to_device
from spotting.models.word_sampling import sampled_per_image, text_losses

_MASK_ELEMENTS = 2**25  # computed at once when reading
_ATTENTION_SIZE = (16, 48)  # of the copy of each word's masks that is given back


class CentreLineDetector(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.backbone = ResNetPyramid(config, levels=1)
        channels = self.backbone.channels
        self.line = nn.Sequential(
            conv(channels, channels, norm=SyncBatchNorm),
            nn.Conv2d(channels, channels, (1, 7), padding=(0, 3)),
            conv(channels, channels, norm=SyncBatchNorm),
        )
        self.line_output = nn.Conv2d(channels, 1, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Images (B, H, W, 3) to the centre lines' logits (B, H/4, W/4), and the map x, (B, C, H/4, W/4)."""
        [features] = self.backbone(images)
        return self.line_output(self.line(features))[:, 0].float(), features


class MangoR50Network(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._slots, self.detector = config.max_length, CentreLineDetector(config)
        channels = self.detector.backbone.channels
        self.attention, self.decoder = MaskAttention(config, channels), SequenceDecoder(config, channels)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """From about `words` occupied cells. Each loss is a mean over the images, and every lambda is 1."""
        images = augmentation.recoloured(batch["images"].permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1)
        logits, features = self.detector(images)
        counts = batch["weight"] > 0
        centre_line = dice(logits.sigmoid() * counts, batch["core"] / 255 * counts).mean()

        # The candidates are the pairs of a word and one of its cells.
        all_cells = batch["words.cells"].numpy()
        word_numbers = np.repeat(np.arange(len(all_cells)), all_cells.shape[1])
        owners, regions, chars, classes, lengths = (
            batch[f"words.{name}"].numpy()[word_numbers]
            for name in ("owners", "outlines", "chars", "classes", "lengths")
        )
        sample = sampled_per_image(owners, word_numbers, lengths > 0, len(images), words, rng)
        cells, regions, chars, classes, lengths = map(sample.of, (all_cells.ravel(), regions, chars, classes, lengths))

        attended = self.attention(self.attention.branches(features), to_device(cells, images).view(len(images), -1))
        each = _attention_losses(attended, regions, chars, lengths)
        each["text"] = text_losses(self.decoder(attended.sequence.flatten(0, 1)), classes, lengths)
        weights = to_device(sample.weights, images)
        return {"centre_line": centre_line} | {name: (weights * loss).mean() for name, loss in each.items()}

    def read(self, features: Tensor, cells: Tensor, owners: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """From one image's map x, its occupied `cells` (N,), each one's word (N,), and a box around each word (W, 5).

        Gives each cell's probabilities (N, L, classes), and each word's character masks in its box, (W, L, 16, 48).
        """
        branches = self.attention.branches(features)
        at_once = max(1, _MASK_ELEMENTS // (self._slots * features[0, 0].numel()))
        sequences, attention = [], boxes.new_zeros(len(boxes), self._slots, *_ATTENTION_SIZE)
        for own_cells, own_words in zip(cells.split(at_once), owners.split(at_once), strict=True):
            attended = self.attention(branches, own_cells[None])
            sequences.append(attended.sequence[0])
            for masks, word in zip(attended.characters[0], own_words.tolist(), strict=True):
                attention[word] += roi_align(masks, boxes[word, None], _ATTENTION_SIZE, STRIDE)[0]
        return self.decoder(torch.cat(sequences)).softmax(2), attention / owners.bincount()[:, None, None, None]


def _attention_losses(
    attended: Attended, regions: np.ndarray, chars: np.ndarray, lengths: np.ndarray
) -> dict[str, Tensor]:
    """Equation 7's two Dice losses, (N,). Words without character boxes have none, which leaves equation 8."""
    instance, characters = attended.instance.flatten(0, 1), attended.characters.flatten(0, 1)
    is_boxed = ~np.isnan(chars[:, 0, 0, 0]) & (lengths > 0)
    if not is_boxed.any():
        return dict.fromkeys(("instance", "characters"), instance.new_zeros(len(instance)))
    size, boxed = instance.shape[1:], to_device(is_boxed, instance)

    top, bottom = regions[:, 0], regions[:, 1]
    strips = np.stack([top[:, :-1], top[:, 1:], bottom[:, 1:], bottom[:, :-1]], 2)  # (N, RIBS - 1, 4, 2)
    true_instance = quad_masks(to_device(strips / STRIDE, instance), *size).sum(1).clamp(max=1)

    # The slot after the last character should attend to nothing. Later slots are never read.
    slots = min(int(lengths.max()) + 1, characters.shape[1])
    quads = np.pad(chars, ((0, 0), (0, 1), (0, 0), (0, 0)), constant_values=np.nan)[:, :slots]
    per_slot = dice(characters[:, :slots], quad_masks(to_device(quads / STRIDE, instance), *size))
    is_read = to_device(np.arange(slots) <= lengths[:, None], instance)
    return {
        "instance": boxed * dice(instance, true_instance),
        "characters": boxed * (per_slot * is_read).sum(1) / is_read.sum(1),
    }


def quad_masks(quads: Tensor, height: int, width: int) -> Tensor:
    """(..., height, width): about how much of each position convex, clockwise `quads` (..., 4, 2) cover.

    NaN covers nothing.
    """
    x, y = (torch.arange(count, device=quads.device) + 0.5 for count in (width, height))
    edges = quads.roll(-1, -2) - quads
    directions = edges / edges.norm(dim=-1, keepdim=True)
    masks = quads.new_ones(())
    for corner, direction in zip(quads.unbind(-2), directions.unbind(-2), strict=True):
        corner_x, corner_y, run, rise = torch.cat([corner, direction], -1)[..., None, None].unbind(-3)
        depth = run * (y[:, None] - corner_y) - rise * (x - corner_x)  # how far inside this edge
        masks = masks * (depth + 0.5).clamp(0, 1)
    return masks.nan_to_num(0)
