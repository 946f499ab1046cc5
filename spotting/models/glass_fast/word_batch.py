"""Which of a batch's words a reader learns from in a step, with boxes as imperfect as the detector's."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from spotting.geometry import outlines
from spotting.models.glass_fast import crops
from spotting.models.glass_fast.phrases import TURNED_SHARE

_FEWEST = 4  # batch norm needs several
_NARROW_SHARE = 0.25
_WIDE_SHARE, _WIDE_SPANS = 0.375, (2, 3, 4, 6, 8, 12, crops.MAX_SPANS)
_MOST_REPEATS = 2  # of a wide crop, at full weight


@dataclass(frozen=True, slots=True)
class Transcripts:
    """What N crops say. Those that are `turned` are cut upside down, and only that is learned from them."""

    classes: np.ndarray  # (N, longest)
    lengths: np.ndarray
    turned: np.ndarray
    caseless: np.ndarray

    @classmethod
    def of(cls, batch: dict[str, Tensor], prefix: str = "words") -> "Transcripts":
        return cls(*(batch[f"{prefix}.{name}"].numpy() for name in ("classes", "lengths", "turned", "caseless")))


@dataclass(frozen=True, slots=True)
class WordBatch:
    """N words to read at one crop width, and the image that each is in."""

    regions: np.ndarray
    owners: np.ndarray
    width: int
    transcripts: Transcripts
    weight: float  # of its loss


def sample_words(
    batch: dict[str, Tensor], prefix: str, charset: str, words: int, rng: np.random.Generator, narrow: bool = False
) -> list[WordBatch]:
    """Crops of one span, of one greater width and, if `narrow`, of half a span, with about `words` spans in all.

    Words are repeated to fill each part, so that shapes stay few.
    """
    names = ("outlines", "owners", "classes", "lengths", "caseless")
    regions, owners, classes, lengths, caseless = (batch[f"{prefix}.{name}"].numpy() for name in names)
    if not len(regions):
        # Ignored text covers everything. One flat pixel still gives each weight a gradient.
        regions, classes = np.zeros((1, 2, outlines.RIBS, 2), np.float32), np.zeros((1, 1), np.int32)
        owners, lengths, caseless = np.zeros(1, np.int64), np.zeros(1, np.int32), np.zeros(1, bool)
    needed = np.divide(*outlines.sizes(regions)) / crops.span_aspect(charset)
    is_wide, is_narrow = ~crops.suits(needed, 1), needed * crops.MAX_ASPECT <= crops.NARROW_ASPECT
    parts: list[tuple[float, float, np.ndarray]] = []  # spans, share of the step, and which words suit
    if not is_wide.all():
        parts.append((1, 1 - _WIDE_SHARE - _NARROW_SHARE * narrow, ~is_wide))
    if narrow and is_narrow.any():
        parts.append((0.5, _NARROW_SHARE, is_narrow))
    if is_wide.any():
        drawn = min(rng.choice(needed[is_wide]) * rng.uniform(1, 1.5), crops.MAX_SPANS)
        several = min(spans for spans in _WIDE_SPANS if spans >= drawn)
        parts.append((several, _WIDE_SHARE, crops.suits(needed, several)))

    samples = []
    for spans, share, suits in parts:
        suitable = np.flatnonzero(suits)
        chosen = np.resize(rng.permutation(suitable), max(_FEWEST, int(words * share / max(spans, 1))))
        placed = outlines.misplaced(regions[chosen], crops.CROP_MARGINS, rng)
        turned = rng.random(len(chosen)) < TURNED_SHARE
        placed[turned] = outlines.turned(placed[turned])
        transcripts = Transcripts(classes[chosen], lengths[chosen], turned, caseless[chosen])
        weight = share * min(1.0, _MOST_REPEATS * len(suitable) / len(chosen)) if spans > 1 else share
        samples.append(WordBatch(placed, owners[chosen], int(spans * crops.CROP_WIDTH), transcripts, weight))
    return samples
