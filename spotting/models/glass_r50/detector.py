"""Rotated Mask R-CNN: the proposal network, the box head and the mask head. Each handles one image at a time."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models.config import ModelConfig
from spotting.models.glass_r50 import rotated
from spotting.models.sampling import to_device

MASK = 28
_SHAPES = list(product((0.2, 0.5, 1.0), (-90.0, -45.0, 0.0, 45.0)))  # height / width, and angle
_PER_LEVEL = 1000  # proposals, before NMS
_SAMPLED_ANCHORS = 64
_BOX_SCALES = (10.0, 10.0, 5.0, 5.0, 1.0)


@dataclass(frozen=True, slots=True)
class Truth:
    """One image's words (N, 5), and where its ignored text lies, (H/4, W/4)."""

    boxes: Tensor
    ignored: Tensor

    def ignores(self, boxes: Tensor) -> Tensor:
        x, y = (boxes[:, :2] / 4).long().unbind(1)
        return self.ignored[y.clamp(0, len(self.ignored) - 1), x.clamp(0, self.ignored.shape[1] - 1)]


def box_loss(predicted: Tensor, true: Tensor, angle_loss: str, angle_weight: float, beta: float) -> Tensor:
    """Equation 4, summed over deltas (N, 5)."""
    turn = predicted[:, 4] - true[:, 4]
    angle = turn.sin().square() if angle_loss == "sine-squared" else turn.abs()
    return F.smooth_l1_loss(predicted[:, :4], true[:, :4], reduction="sum", beta=beta) + angle_weight * angle.sum()


def _sampled(positive: Tensor, negative: Tensor, count: int, share: float, rng: np.random.Generator) -> list[Tensor]:
    """Up to `count` indices: the positives, `share` of them at most, and the negatives."""
    chosen: list[Tensor] = []
    for flags, most in ((positive, int(count * share)), (negative, count)):
        [indices] = flags.nonzero().T
        size = min(len(indices), most - sum(map(len, chosen)))
        chosen.append(indices[to_device(rng.choice(len(indices), size, replace=False), indices)])
    return chosen


def anchors(level: int, height: int, width: int, device: torch.device) -> Tensor:
    """(height * width * 12, 5) for a level of P2 to P6."""
    stride = 4 << level
    shapes = [(0, 0, 4 * stride / ratio**0.5, 4 * stride * ratio**0.5, angle) for ratio, angle in _SHAPES]
    centres = torch.cartesian_prod(torch.arange(height, device=device), torch.arange(width, device=device)).flip(1)
    return (F.pad((centres + 0.5) * stride, (0, 3))[:, None] + torch.tensor(shapes, device=device)).flatten(0, 1)


class Proposer(nn.Module):
    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        self._angle_loss = config.angle_loss
        self.hidden = nn.Conv2d(channels, channels, 3, padding=1)
        self.anchor_output = nn.Conv2d(channels, len(_SHAPES) * 6, 1)
        nn.init.normal_(self.anchor_output.weight, std=0.01)

    def forward(self, levels: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """For each level: its anchors (A, 5), and each image's logit and deltas for them, (B, A, 6)."""
        outputs = [self.anchor_output(F.relu(self.hidden(level))).permute(0, 2, 3, 1) for level in levels]
        places = [anchors(level, one.shape[1], one.shape[2], one.device) for level, one in enumerate(outputs)]
        return places, [output.reshape(len(output), -1, 6).float() for output in outputs]

    @staticmethod
    @torch.no_grad()
    def proposals(places: list[Tensor], outputs: list[Tensor], most: int) -> Tensor:
        """One image's best boxes (most, 5), after NMS within each level. It is one pass, as each waits for the GPU."""
        found = []
        for level, (own, output) in enumerate(zip(places, outputs, strict=True)):
            best = output[:, 0].topk(min(len(own), _PER_LEVEL, 2 * most)).indices
            found.append((own[best], output[best], torch.full_like(best, level)))
        own, output, levels = map(torch.cat, zip(*found, strict=True))
        logits, best = output[:, 0].topk(min(len(own), 4 * most))
        boxes = rotated.decoded(own[best], output[best, 1:]).nan_to_num(1, 1, 1)
        return boxes[rotated.nms(boxes, logits, 0.7, levels[best])[:most]]

    def losses(self, places: Tensor, output: Tensor, truth: Truth, rng: np.random.Generator) -> dict[str, Tensor]:
        """From one image's anchors (A, 5), and their logits and deltas (A, 6)."""
        best_iou, matches, is_nearest = rotated.best_matches(places, truth.boxes)
        is_word = (best_iou >= 0.7) | is_nearest
        is_background = (best_iou < 0.3) & ~is_word & ~truth.ignores(places)
        positives, negatives = _sampled(is_word, is_background, _SAMPLED_ANCHORS, 0.5, rng)
        sampled = torch.cat([positives, negatives])
        true_deltas = rotated.encoded(places[positives], truth.boxes[matches[positives]])
        objectness = F.binary_cross_entropy_with_logits(output[sampled, 0], is_word[sampled].float(), reduction="sum")
        box = box_loss(output[positives, 1:], true_deltas, self._angle_loss, 2, 0.11)
        return {"anchor": objectness / _SAMPLED_ANCHORS, "anchor_box": box / _SAMPLED_ANCHORS}


class BoxHead(nn.Module):
    """Scores and refines proposals, and says whether the refined box is upside down, which sin^2 cannot."""

    def __init__(self, config: ModelConfig, channels: int) -> None:
        super().__init__()
        self._angle_loss, hidden = config.angle_loss, config.channels(2048)
        self.hidden = nn.Sequential(nn.Linear(channels * 49, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())
        self.box_output = nn.Linear(hidden, 7)
        nn.init.normal_(self.box_output.weight, std=0.001)

    def forward(self, levels: list[Tensor], proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of being a word (N,), scaled deltas (N, 5), and logits of being upside down (N,)."""
        output = self.box_output(self.hidden(rotated.pyramid_align(levels, proposals, 7).flatten(1))).float()
        return output[:, 0], output[:, 1:6], output[:, 6]

    @torch.no_grad()
    def detect(self, levels: list[Tensor], proposals: Tensor, least_score: float) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes that point along the likelier reading direction, their scores, and the logits of that direction."""
        logits, deltas, upside_down = self(levels, proposals)
        refined = rotated.decoded(proposals, deltas / deltas.new_tensor(_BOX_SCALES))
        boxes, scores = rotated.flipped(refined, upside_down > 0), logits.sigmoid()
        [likely] = (scores > least_score).nonzero().T
        kept = likely[rotated.nms(boxes[likely], scores[likely], 0.35)]
        return boxes[kept], scores[kept], upside_down[kept].abs()

    def losses(
        self, levels: list[Tensor], proposals: Tensor, truth: Truth, count: int, rng: np.random.Generator
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Also gives the proposals that fit a word closely, turned to read its way, and those words."""
        proposals = torch.cat([proposals, truth.boxes])
        best_iou, matches, _ = rotated.best_matches(proposals, truth.boxes)
        is_word = best_iou >= 0.5
        positives, negatives = _sampled(is_word, ~is_word & ~truth.ignores(proposals), count, 0.25, rng)
        sampled = torch.cat([positives, negatives])
        logits, deltas, upside_down = self(levels, proposals[sampled])
        deltas, upside_down = deltas[: len(positives)], upside_down[: len(positives)]

        true_deltas = rotated.encoded(proposals[positives], truth.boxes[matches[positives]])  # (P, 5)
        true_turn = true_deltas[:, 4]
        is_upside_down = (true_turn - deltas[:, 4].detach()).cos() < 0
        word = F.binary_cross_entropy_with_logits(logits, is_word[sampled].float(), reduction="sum")
        box = box_loss(deltas, true_deltas * true_deltas.new_tensor(_BOX_SCALES), self._angle_loss, 10, 1)
        direction = F.binary_cross_entropy_with_logits(upside_down, is_upside_down.float(), reduction="sum")
        losses = {
            "word": word / max(len(sampled), 1),
            "box": box / max(len(sampled), 1),
            "direction": 0.3 * direction / max(len(positives), 1),
        }
        is_close = (best_iou[positives] >= 0.7) & (true_turn.sin().abs() < 0.5)
        upright = rotated.flipped(proposals[positives], true_turn.cos() < 0)
        return losses, upright[is_close], matches[positives][is_close]


def mask_head(channels: int) -> nn.Sequential:
    """(N, C, 14, 14) to logits (N, 1, 28, 28)."""
    layers = [layer for _ in range(4) for layer in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers, nn.ConvTranspose2d(channels, channels, 2, 2), nn.ReLU(), nn.Conv2d(channels, 1, 1))
