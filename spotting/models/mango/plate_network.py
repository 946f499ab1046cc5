"""mango-plate's network. Strings with positions guide its attention; the others teach it by their text alone."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.geometry.resampling import coverage
from spotting.models import augmentation
from spotting.models.config import ModelConfig
from spotting.models.dense import layout
from spotting.models.dense.detector import Detector, detector_stage
from spotting.models.dense.layout import CONTEXT
from spotting.models.mango import plate
from spotting.models.mango.glyphs import Glyphs
from spotting.models.mango.heads import Reader, instance_logits
from spotting.models.mango.losses import WordTargets, dice, mean_losses, reading_losses, words_of
from spotting.models.mango.network import reader_stage
from spotting.models.network import Network, Stage
from spotting.models.sampling import straightened, to_device

# For each character. A text loss above it says that the window missed the string. It must be well under what
# guessing costs, about 1.3 for plates, or attention settles on places where the text is only guessed.
_CHANCE_LOSS = 0.8


class Locator(nn.Module):
    """Equation 1 with S = 1. There is a kernel for each of the 2 x 2 cells at a position."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.backbone = Detector(config)
        channels = 4 * layout.FIELDS + CONTEXT
        self.kernel_output = nn.Linear(channels, 4 * channels)
        with torch.no_grad():
            # Attention starts on whatever the backbone takes for text.
            self.kernel_output.weight *= 0.01
            self.kernel_output.bias.zero_().view(4, -1)[range(4), layout.CORE + layout.FIELDS * torch.arange(4)] = 0.5

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Images (B, H, W, 3) to logits (B, H/4, W/4)."""
        features = torch.cat(self.backbone(images), 1).permute(0, 2, 3, 1)
        kernels = self.kernel_output(features.mean((1, 2))).unflatten(1, (4, -1))
        return (F.pixel_shuffle(instance_logits(kernels, features), 2)[:, 0],)


class PlateNetwork(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.locator, self.glyphs = Locator(config), Glyphs(config)
        self.reader = Reader(config, self.glyphs.channels)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        images, shrink = batch["images"], plate.COARSE / batch["images"].shape[1]
        owners, truths, classes, lengths, chars = words_of(batch, "owners", "outlines", "classes", "lengths", "chars")
        coarse = augmentation.recoloured(batch["coarse"].permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1)
        logits = self.locator(coarse)[0].float()[to_device(owners, images)]

        # Each string is read in a window: on its true place where that is known, else where the locator attends.
        is_placed = ~np.isnan(truths[:, 0, 0, 0])
        attended = np.array([plate.attended_box(one) for one in logits.detach().cpu().numpy()]) / shrink
        low, high = truths.min((1, 2)), truths.max((1, 2))
        true_boxes = np.stack([(low + high) / 2, high - low], 1)  # (N, 2, 2): centre and size
        corners, guesses = plate.windows_on(_jittered(np.where(is_placed[:, None, None], true_boxes, attended), rng))
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            pictures = straightened(images, owners, outlines.from_polygons(list(corners)), *plate.WINDOW[::-1].tolist())
            pictures = augmentation.degraded(pictures, rng).contiguous(memory_format=torch.channels_last)
        origin, zoom = corners[:, None, None, 0], (plate.WINDOW / (corners[:, 2] - corners[:, 0]))[:, None, None]
        cells = np.tile(plate.WINDOW / 2, (len(owners), 1, 1))
        placed_truths, placed_chars = (truths - origin) * zoom, (chars - origin) * zoom
        targets = WordTargets(np.arange(len(owners)), placed_truths, guesses, cells, classes, lengths, placed_chars)
        each = reading_losses(self.reader, self.glyphs.maps(pictures), plate.STRIDE, targets)

        # The locator learns the true place, or else from how well the window was read.
        seen = upright(attended[:, 0] - attended[:, 1], attended[:, 0] + attended[:, 1])
        polygons = [outlines.to_polygons(truths)[row] if is_placed[row] else seen[row] for row in range(len(owners))]
        masks = np.stack([coverage(polygon * shrink / layout.CELL, *logits.shape[1:]) for polygon in polygons])
        marked = to_device(masks, images)
        cross_entropy = F.binary_cross_entropy_with_logits(logits, marked, reduction="none").mean((1, 2))
        guided = dice(logits.sigmoid(), marked) + 20 * cross_entropy
        evidence = _CHANCE_LOSS * to_device(lengths, images) - each["text"].detach()
        place = torch.where(to_device(is_placed, images), guided, unguided(logits, marked, evidence))
        return mean_losses(each | {"place": place * to_device(lengths > 0, images)}, lengths)

    def stages(self) -> dict[str, Stage]:
        glyphs = self.glyphs.stage()
        return {"locator": detector_stage(eight_bit=()), "glyphs": glyphs, "reader": reader_stage(self.glyphs.channels)}

    def adoptable(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name.replace("detector.", "locator.backbone.", 1): part for name, part in Glyphs.renamed(weights).items()
        }


def _jittered(boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Centres and sizes (N, 2, 2), as imperfect as the locator's."""
    centres = boxes[:, 0] + boxes[:, 1] * rng.normal(0, (0.025, 0.06), (len(boxes), 2))
    return np.stack([centres, boxes[:, 1] * np.exp(rng.normal(0.02, 0.07, (len(boxes), 2)))], 1)


def unguided(logits: Tensor, seen: Tensor, evidence: Tensor) -> Tensor:
    """Moves attention to the place that was `seen` where the text was read there better than by chance, else away.

    It is the text's negative log likelihood if the string lies where attention says; `evidence` is a log ratio.
    """
    here, elsewhere = ((logits - 1e4 * (1 - part)).logsumexp((1, 2)) for part in (seen.round(), 1 - seen.round()))
    either = torch.logaddexp(here + evidence.clamp(max=0), elsewhere - evidence.clamp(min=0))
    return 0.3 * (logits.logsumexp((1, 2)) - either)
