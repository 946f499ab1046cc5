"""The detector and the readers, trained end to end or one at a time."""

import numpy as np
import torch
from torch import Tensor

from spotting.models import augmentation
from spotting.models.config import ModelConfig
from spotting.models.dense import layout, losses
from spotting.models.dense.detector import Detector, detector_stage
from spotting.models.glass_fast.crops import CONTEXT_HEIGHT, CROP_HEIGHT, CROP_WIDTH, STEP, is_dense
from spotting.models.glass_fast.reader import Reader
from spotting.models.glass_fast.word_batch import Transcripts, WordBatch, sample_words
from spotting.models.network import Network, Stage
from spotting.models.sampling import straightened, to_device

CONTEXT_DROPOUT = 0.3


class GlassFastNetwork(Network):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._has_narrow_crops = config.narrow_aspect > 0
        self.detector = Detector(config)
        self.reader = Reader(config, config.charset)
        if config.cjk_charset:
            self.cjk_reader = Reader(config, config.cjk_charset)

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Only the parts that are not frozen are run."""
        readers = {name: part for name, part in self.named_children() if isinstance(part, Reader) and _learns(part)}
        if "crops" in batch:
            [reader] = readers.values()
            crops = augmented_crops(batch["crops"].permute(0, 3, 1, 2), reader, rng)
            return reader.losses(crops, None, Transcripts.of(batch))

        images = batch["images"]
        maps = self.detector(augmentation.recoloured(images.permute(0, 3, 1, 2), rng).permute(0, 2, 3, 1))
        fields, context = (part.permute(0, 2, 3, 1) for part in maps)
        found = losses.detection(fields, batch)
        if "reader" in readers:
            samples = sample_words(batch, "words", self.reader.charset, words, rng, self._has_narrow_crops)
            found |= _summed(samples, [self._fused_losses(images, context, sample, rng) for sample in samples])
        else:
            found["core"] = found["core"] + 0 * context.mean()
        if "cjk_reader" in readers:
            # A step has too few such words for batch statistics, and often none.
            reader, count = self.cjk_reader.eval(), len(batch["words.cjk.outlines"])
            samples = sample_words(batch, "words.cjk", reader.charset, min(2 * count, words), rng)
            each = [
                reader.losses(augmented_crops(_cut(images, one), reader, rng), None, one.transcripts) for one in samples
            ]
            own = _summed(samples, each)
            found["cjk_text"] = (own["text"] + own["upside_down"]) * bool(count)
        return found

    def _fused_losses(
        self, images: Tensor, context: Tensor, sample: WordBatch, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        steps = sample.width // STEP
        context = straightened(context, sample.owners, sample.regions / layout.STRIDE, CONTEXT_HEIGHT, steps)
        # The context has not been augmented, so the reader must not come to lean on it.
        context = context * to_device(rng.random((len(context), 1, 1, 1)) > CONTEXT_DROPOUT, context)
        return self.reader.losses(augmented_crops(_cut(images, sample), self.reader, rng), context, sample.transcripts)

    def stages(self) -> dict[str, Stage]:
        crops = torch.zeros(3, CROP_HEIGHT, CROP_WIDTH, 3, dtype=torch.uint8)
        context = torch.zeros(3, CONTEXT_HEIGHT, CROP_WIDTH // STEP, layout.CONTEXT)
        stages = {
            "detector": detector_stage(),
            "reader": Stage((crops, context), ((0, 2), (0, 2)), eight_bit=("local", "sequence")),
        }
        if hasattr(self, "cjk_reader"):
            stages["cjk_reader"] = Stage((crops,), ((0, 2),), eight_bit=("local", "sequence", "class_output"))
        return stages

    def adoptable(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A new CJK reader starts as the other."""
        reader = {name: tensor for name, tensor in weights.items() if name.startswith("reader.")}
        return {f"cjk_{name}": tensor for name, tensor in reader.items()} | weights


def _learns(part: torch.nn.Module) -> bool:
    return any(weight.requires_grad for weight in part.parameters())


def _summed(samples: list[WordBatch], each: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    weighed = list(zip(samples, each, strict=True))
    return {name: torch.stack([sample.weight * own[name] for sample, own in weighed]).sum() for name in each[0]}


@torch.no_grad()
def _cut(images: Tensor, sample: WordBatch) -> Tensor:
    return straightened(images, sample.owners, sample.regions, CROP_HEIGHT, sample.width)


def augmented_crops(crops: Tensor, reader: Reader, rng: np.random.Generator) -> Tensor:
    blurred_share = 0.05 if is_dense(reader.charset) else 0.2
    with torch.autocast(crops.device.type, enabled=False):
        return augmentation.degraded(crops.float(), rng, blurred_share).contiguous(memory_format=torch.channels_last)
