"""The losses for fine-tuning glass-fast. Labels teach what they know, and the starting model teaches the rest."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spotting.models import augmentation
from spotting.models.dense import layout, losses
from spotting.models.glass_fast.crops import CONTEXT_HEIGHT, STEP
from spotting.models.glass_fast.network import CONTEXT_DROPOUT, augmented_crops
from spotting.models.glass_fast.reader import Reader
from spotting.models.glass_fast.word_batch import Transcripts
from spotting.models.network import Network
from spotting.models.sampling import to_device

_SEEMS_TEXT = 0.3  # the starting detector's chance of a core
_STEPS_TO_A_CHARACTER = 4
_REHEARSAL_WEIGHT = 2.0
_WEIGHT_AMONG_NEW_CLASSES = 4.0  # their loss is many times that of known text, and pulls as much harder


class Distillation(nn.Module):
    """Takes the batches of `TuningSource`. With `literal_labels`, whatever has no label is background."""

    def __init__(self, student: Network, teacher: Network, readers: tuple[str, ...], literal_labels: bool) -> None:
        super().__init__()
        self.student, self.teacher = student, teacher.eval().requires_grad_(False)
        self._readers, self._literal_labels = readers, literal_labels

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        learns_places = any(weight.requires_grad for weight in self.student.get_submodule("detector").parameters())
        found = self._detection(batch, rng) if learns_places else {}
        for name in self._readers:
            prefix = name.removesuffix("reader")
            found |= {prefix + kind: loss for kind, loss in self._recognition(name, batch, rng).items()}
        return found

    def _detection(self, batch: dict[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        images = augmentation.recoloured(batch["images"].permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1)
        (fields, context), (taught, taught_context) = (
            [part.permute(0, 2, 3, 1).float() for part in network.get_submodule("detector")(images)]
            for network in (self.student, self.teacher)
        )
        cells, taught_cells = _by_cell(fields), _by_cell(taught)  # (B, h, w, FIELDS)
        chance, views = taught_cells[..., layout.CORE].sigmoid(), len(batch["core"])

        # Labels say nothing of lines, of ignored places, or of text that the labeller skipped.
        is_unknown = batch["weight"] == 0
        if not self._literal_labels:
            is_unknown |= (F.max_pool2d(chance[:views], 5, 1, 2) > _SEEMS_TEXT) & ~batch["labelled"]
        found = losses.detection(fields[:views], batch | {"weight": batch["weight"] * ~is_unknown})

        is_taught = torch.cat([is_unknown, torch.ones_like(chance[views:])]).float()
        mass = (chance * is_taught).sum() + 0.01 * chance.numel()
        core = _binary_divergence(cells[..., layout.CORE], taught_cells[..., layout.CORE])
        boxes = F.smooth_l1_loss(cells, taught_cells, reduction="none", beta=0.1)[..., layout.CORE + 1 :].sum(3)
        found["kept_places"] = _REHEARSAL_WEIGHT * ((2 * core + boxes * chance) * is_taught).sum() / mass
        found["kept_context"] = F.mse_loss(context, taught_context) / (taught_context.var() + 1e-6)
        return found

    def _recognition(self, name: str, batch: dict[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        reader, teacher = (network.get_submodule(name) for network in (self.student, self.teacher))
        assert isinstance(reader, Reader) and isinstance(teacher, Reader)
        truth = Transcripts.of(batch, f"words.{name}")
        logits, upside_down = reader.logits(*self._inputs(name, batch[f"{name}.own"], rng))
        found = reader.losses_of(logits, upside_down, truth)
        if (general := batch.get(f"{name}.rehearsed")) is not None:
            inputs = self._inputs(name, general, rng)
            (logits, upside_down), (taught, taught_upside_down) = reader.logits(*inputs), teacher.logits(*inputs)
            known = logits.log_softmax(2)[..., : taught.shape[2]]  # new classes come last
            text = F.kl_div(known, taught.log_softmax(2), reduction="batchmean", log_target=True)
            # On the scale of the CTC loss, which is divided by the root of the text's length.
            text = text / (logits.shape[1] / _STEPS_TO_A_CHARACTER) ** 0.5
            weight = _REHEARSAL_WEIGHT if reader.charset == teacher.charset else _WEIGHT_AMONG_NEW_CLASSES
            found["kept_text"] = weight * (text + _binary_divergence(upside_down, taught_upside_down).mean())
        return found

    @torch.no_grad()
    def _inputs(self, name: str, crops: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor | None]:
        """From (N, 32, W, 3). The detector sees the crops as the lines of one page, and so gives each its context."""
        reader, (count, _, width, _) = self.student.get_submodule(name), crops.shape
        assert isinstance(reader, Reader)
        augmented = augmented_crops(crops.permute(0, 3, 1, 2), reader, rng)
        if name != "reader":
            return augmented, None
        _, page = self.student.get_submodule("detector")(crops.flatten(0, 1)[None])  # (1, C, N * 4, W/8)
        context = page[0].unflatten(1, (count, CONTEXT_HEIGHT)).transpose(0, 1)
        context = F.interpolate(context, (CONTEXT_HEIGHT, width // STEP), mode="bilinear")
        return augmented, context * to_device(rng.random((count, 1, 1, 1)) > CONTEXT_DROPOUT, context)


def _by_cell(fields: Tensor) -> Tensor:
    """(B, h, w, 2 * 2 * FIELDS) to (B, 2h, 2w, FIELDS)."""
    return fields.unflatten(3, (2, 2, layout.FIELDS)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _binary_divergence(logits: Tensor, taught: Tensor) -> Tensor:
    chance = taught.sigmoid()
    own, least = (F.binary_cross_entropy_with_logits(one, chance, reduction="none") for one in (logits, taught))
    return own - least
