"""glass-r50's parts, their training end to end (equation 5), and reading."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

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

_MASK_WEIGHT, _TEXT_WEIGHT = 0.005, 2.0
_LEAST_BOX_SCORE = 0.3
_WORDS_AT_ONCE = 64


def _proposal_count(images: Tensor) -> int:
    """300 for a megapixel."""
    return max(48, images.shape[1] * images.shape[2] * 300 // 10**6)


class GlassR50Network(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._config, self.backbone = config, ResNetPyramid(config, levels=5)
        channels = self.backbone.channels
        self.proposer, self.box_head = Proposer(config, channels), BoxHead(config, channels)
        self.mask_head, self.recognizer = mask_head(channels), Recognizer(config, channels)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        images = augmentation.recoloured(batch["images"].permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1)
        levels, owners, count = self.backbone(images), batch["words.owners"].numpy(), _proposal_count(images)
        places, outputs = self.proposer(levels)
        all_places, true_boxes = torch.cat(places), batch["words.boxes"].to(images.device)
        each, close, close_words = [], [], []
        for image, ignored in enumerate(batch["ignored"]):
            own, output = np.flatnonzero(owners == image), [level[image] for level in outputs]
            truth = Truth(true_boxes[own], ignored)
            proposals = self.proposer.proposals(places, output, count)
            losses, boxes, matches = self.box_head.losses([part[image] for part in levels], proposals, truth, 512, rng)
            each.append(losses | self.proposer.losses(all_places, torch.cat(output), truth, rng))
            close.append(boxes)
            close_words.append(own[matches.cpu().numpy()])
        losses = {name: torch.stack([one[name] for one in each]).mean() for name in each[0]}
        if self._config.true_boxes:
            close, close_words = [true_boxes], [np.arange(len(owners))]
        return losses | self._word_losses(
            batch, images, levels, torch.cat(close), np.concatenate(close_words), words, rng
        )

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
        """The mask and the text of `words` of the `boxes`, which are sampled before any network runs on them."""
        owners, regions, classes, lengths = (
            batch[f"words.{name}"].numpy()[matches] for name in ("owners", "outlines", "classes", "lengths")
        )
        usable, weight = np.flatnonzero(lengths > 0), 1.0
        if not len(usable):
            # A stand-in that counts for nothing still gives each weight a gradient.
            boxes, usable, weight = images.new_tensor([[8, 8, 8, 8, 0]]), np.zeros(1, np.int64), 0.0
            owners, lengths, classes = usable, usable, usable[:, None]
            regions = np.zeros((1, 2, outlines.RIBS, 2), np.float32)
        chosen = np.sort(np.resize(rng.permutation(usable), max(words, 2)))
        by_image = [boxes[chosen[owners[chosen] == image]] for image in range(len(images))]

        polygons = torch.from_numpy(outlines.to_polygons(regions[chosen]))
        framed = torch.stack(rotated.in_frame(boxes[chosen].cpu()[:, None], *polygons.unbind(2)), 2).numpy()
        masks = to_device(np.stack([coverage((polygon + 0.5) * MASK, MASK, MASK) for polygon in framed]), images)
        mask = F.binary_cross_entropy_with_logits(self._masks(levels, by_image), masks)

        steps = int(lengths[chosen].max()) + 1
        teacher = np.pad(classes[chosen].astype(np.int64), ((0, 0), (0, 1)))[:, :steps]
        wanted = np.where(np.arange(steps) > lengths[chosen, None], -100, teacher)
        columns = self.recognizer.columns(images, self.recognizer.global_map(levels), by_image)
        logits = self.recognizer.decoder(columns, steps, to_device(teacher, images))
        text = F.cross_entropy(logits.mT, to_device(wanted, images))
        return {"mask": weight * _MASK_WEIGHT * mask, "text": weight * _TEXT_WEIGHT * text}

    def _masks(self, levels: list[Tensor], boxes: list[Tensor]) -> Tensor:
        pooled = [rotated.pyramid_align([part[at] for part in levels], own, MASK // 2) for at, own in enumerate(boxes)]
        return self.mask_head(torch.cat(pooled))[:, 0].float()

    def read(self, images: Tensor, boxes: Tensor | None = None) -> tuple[Tensor, ...]:
        """For one image (1, H, W, 3): boxes (N, 5), scores (N,), masks (N, 28, 28) and probabilities (N, L + 1, M).

        Given `boxes` stand in for the detector.
        """
        levels = self.backbone(images)
        if boxes is None:
            places, outputs = self.proposer(levels)
            proposals = self.proposer.proposals(places, [level[0] for level in outputs], 3 * _proposal_count(images))
            boxes, scores = self.box_head.detect([level[0] for level in levels], proposals, _LEAST_BOX_SCORE)
        else:
            scores = boxes.new_ones(len(boxes))
        if not len(boxes):
            return boxes, scores, scores, scores
        global_map, parts = self.recognizer.global_map(levels), boxes.split(_WORDS_AT_ONCE)
        columns = torch.cat([self.recognizer.columns(images, global_map, [part]) for part in parts])
        masks = torch.cat([self._masks(levels, [part]) for part in parts]).sigmoid()
        return boxes, scores, masks, self.recognizer.decoder(columns, self._config.max_length + 1).softmax(2)
