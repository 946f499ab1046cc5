"""glass-r50's parts, their training end to end (equation 5), and reading."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.geometry import outlines
from spotting.geometry.resampling import coverage
from spotting.models import augmentation
from spotting.models.config import ModelConfig
from spotting.models.glass_r50 import rotated
from spotting.models.glass_r50.detector import MASK, BoxHead, Proposer, Truth, mask_head
from spotting.models.glass_r50.recognizer import Recognizer
from spotting.models.network import Network
from spotting.models.resnet import ResNetPyramid
from spotting.models.sampling import to_device
from spotting.models.word_sampling import sampled_per_image, text_losses

_MASK_WEIGHT, _TEXT_WEIGHT = 0.005, 2.0
_LEAST_BOX_SCORE = 0.3
_WORDS_AT_ONCE = 64
_FLIP_EVERY = 4  # of the words that the recogniser learns from, one in so many is upside down
_SURE_UPRIGHT = 5.0  # logit, over which a word is not looked at the other way up


def _proposal_count(images: Tensor) -> int:
    """300 for a megapixel."""
    return max(48, images.shape[1] * images.shape[2] * 300 // 10**6)


def _learns(*parts: nn.Module) -> bool:
    return any(weight.requires_grad for part in parts for weight in part.parameters())


class GlassR50Network(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._config, self.backbone = config, ResNetPyramid(config, levels=5)
        channels = self.backbone.channels
        self.proposer, self.box_head = Proposer(config, channels), BoxHead(config, channels)
        self.mask_head, self.recognizer = mask_head(channels), Recognizer(config, channels)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Each loss is a mean over the images, so it does not matter how they are shared among workers.

        A branch that is wholly frozen, and whose boxes are not needed, does not run.
        """
        images = augmentation.recoloured(batch["images"].permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1)
        levels = self.backbone(images)
        losses: dict[str, Tensor] = {}
        if _learns(self.proposer, self.box_head) or not self._config.true_boxes:
            losses, boxes, matches = self._detection_losses(batch, levels, rng)
        else:
            # The optimisers and the workers expect a gradient for the coarse levels too.
            levels[0] = levels[0] + 0 * sum(level.mean() for level in levels[1:])
        if not _learns(self.mask_head, self.recognizer):
            return losses
        if self._config.true_boxes:
            boxes, matches = batch["words.boxes"].to(images.device), np.arange(len(batch["words.boxes"]))
        return losses | self._word_losses(batch, images, levels, boxes, matches, words, rng)

    def _detection_losses(
        self, batch: dict[str, Tensor], levels: list[Tensor], rng: np.random.Generator
    ) -> tuple[dict[str, Tensor], Tensor, np.ndarray]:
        """Also gives the proposals that fit a word closely, (P, 5), and the number of each one's word."""
        anchors, outputs = self.proposer(levels)
        all_anchors, true_boxes = torch.cat(anchors), batch["words.boxes"].to(levels[0].device)
        each, close_boxes, close_words = [], [], []
        for image, ignored in enumerate(batch["ignored"]):
            own_words = np.flatnonzero(batch["words.owners"].numpy() == image)
            own_levels, own_outputs = [level[image] for level in levels], [output[image] for output in outputs]
            truth = Truth(true_boxes[own_words], ignored)
            proposals = self.proposer.proposals(anchors, own_outputs, _proposal_count(batch["images"]))
            losses, boxes, matches = self.box_head.losses(own_levels, proposals, truth, 512, rng)
            each.append(losses | self.proposer.losses(all_anchors, torch.cat(own_outputs), truth, rng))
            close_boxes.append(boxes)
            close_words.append(own_words[matches.cpu().numpy()])
        means = {name: torch.stack([losses[name] for losses in each]).mean() for name in each[0]}
        return means, torch.cat(close_boxes), np.concatenate(close_words)

    def _word_losses(
        self,
        batch: dict[str, Tensor],
        images: Tensor,
        levels: list[Tensor],
        boxes: Tensor,
        matches: np.ndarray,
        words: int,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        """The mask, direction and text of about `words` of the `boxes`, sampled before any network runs on them."""
        owners, regions, classes, lengths = (
            batch[f"words.{name}"].numpy()[matches] for name in ("owners", "outlines", "classes", "lengths")
        )
        sample = sampled_per_image(owners, matches, lengths > 0, len(images), max(words, 2 * len(images)), rng)
        regions, classes, lengths = map(sample.of, (regions, classes, lengths))
        boxes = torch.cat([boxes, boxes.new_tensor([[8, 8, 8, 8, 0]])])[sample.rows.ravel()]
        weights, quota = to_device(sample.weights, images), sample.rows.shape[1]

        true_masks = to_device(_masks_in(boxes.cpu(), outlines.to_polygons(regions)), images)
        logits = self._masks(levels, boxes.split(quota))
        mask = F.binary_cross_entropy_with_logits(logits, true_masks, reduction="none").mean((1, 2))
        losses = {"mask": _MASK_WEIGHT * (weights * mask).mean()}

        learns_direction = self.recognizer.direction_output is not None
        flips = [(np.arange(quota) + rng.integers(_FLIP_EVERY)) % _FLIP_EVERY == 0 for _ in images]
        is_flipped = to_device(np.concatenate(flips) & learns_direction, images)
        seen = rotated.flipped(boxes, is_flipped).split(quota)
        columns = self.recognizer.columns(images, self.recognizer.global_map(levels), seen)
        if learns_direction:
            logits = self.recognizer.upside_down(columns)
            direction = F.binary_cross_entropy_with_logits(logits, is_flipped.float(), reduction="none")
            losses["crop_direction"] = (weights * direction).mean()
            weights = weights * ~is_flipped / (1 - 1 / _FLIP_EVERY)

        steps = int(lengths.max()) + 1
        teacher = np.pad(classes.astype(np.int64), ((0, 0), (0, 1)))[:, :steps]
        text = text_losses(self.recognizer.decoder(columns, steps, to_device(teacher, images)), classes, lengths)
        return losses | {"text": _TEXT_WEIGHT * (weights * text).mean()}

    def _masks(self, levels: list[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Logits (N, 28, 28) for each image's `boxes`."""
        pooled = [rotated.pyramid_align([part[at] for part in levels], own, MASK // 2) for at, own in enumerate(boxes)]
        return self.mask_head(torch.cat(pooled))[:, 0].float()

    def read(self, images: Tensor, boxes: Tensor | None = None) -> tuple[Tensor, ...]:
        """For one image (1, H, W, 3): boxes (N, 5), scores (N,), masks (N, 28, 28) and probabilities (N, L + 1, M).

        Given `boxes` stand in for the detector.
        """
        levels, direction_logits = self.backbone(images), None
        if boxes is None:
            anchors, outputs = self.proposer(levels)
            proposals = self.proposer.proposals(anchors, [level[0] for level in outputs], 3 * _proposal_count(images))
            own_levels = [level[0] for level in levels]
            boxes, scores, direction_logits = self.box_head.detect(own_levels, proposals, _LEAST_BOX_SCORE)
        else:
            scores = boxes.new_ones(len(boxes))
        if not len(boxes):
            return boxes, scores, scores, scores
        encode = partial(self._columns, images, self.recognizer.global_map(levels))
        if direction_logits is None or self.recognizer.direction_output is None:
            columns = encode(boxes)
        else:
            boxes, columns = right_way_up(boxes, direction_logits, encode, self.recognizer.upside_down)
        masks = torch.cat([self._masks(levels, [part]) for part in boxes.split(_WORDS_AT_ONCE)]).sigmoid()
        return boxes, scores, masks, self.recognizer.decoder(columns, self._config.max_length + 1).softmax(2)

    def _columns(self, images: Tensor, global_map: Tensor, boxes: Tensor) -> Tensor:
        return torch.cat([self.recognizer.columns(images, global_map, [part]) for part in boxes.split(_WORDS_AT_ONCE)])


def right_way_up(
    boxes: Tensor, direction_logits: Tensor, encode: Callable[[Tensor], Tensor], upside_down: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The boxes and their columns. Where the direction is in doubt, the recogniser sees the word both ways.

    Only the characters tell which way is up, and the recogniser knows them long before the box head does.
    """
    columns = encode(boxes)
    upright = direction_logits - upside_down(columns)  # logits (N,)
    if not (is_doubtful := upright < _SURE_UPRIGHT).any():
        return boxes, columns
    flipped = rotated.flipped(boxes, is_doubtful)[is_doubtful]
    flipped_columns = encode(flipped)
    is_better = -upside_down(flipped_columns) > upright[is_doubtful]
    rows = (is_doubtful.nonzero()[is_better, 0],)
    return boxes.index_put(rows, flipped[is_better]), columns.index_put(rows, flipped_columns[is_better])


def _masks_in(boxes: Tensor, polygons: np.ndarray) -> np.ndarray:
    """(N, 28, 28): each of the `polygons` (N, points, 2), drawn in the frame of its box."""
    u, v = rotated.in_frame(boxes[:, None], *torch.from_numpy(polygons).unbind(2))
    framed = (torch.stack([u, v], 2).numpy() + 0.5) * MASK
    return np.stack([coverage(polygon, MASK, MASK) for polygon in framed])
