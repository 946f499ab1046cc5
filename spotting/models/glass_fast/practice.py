"""Which words the reader practises on in a step, with boxes as imperfect as the detector's."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from spotting import outlines
from spotting.models.glass_fast import layout

_TURNED_SHARE = 0.07
_FEWEST = 4  # batch norm needs several


@dataclass(frozen=True, slots=True)
class Practice:
    """N words to read at one crop width. Those that are `turned` are cut upside down, and only that is learned."""

    regions: np.ndarray
    owners: np.ndarray
    classes: np.ndarray
    lengths: np.ndarray
    turned: np.ndarray
    width: int


def choose_practice(batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> Practice:
    """Always fills `words` crops of the base width, repeating words if need be, so that shapes stay few."""
    regions, owners, classes, lengths = (
        batch[f"words.{name}"].numpy() for name in ("outlines", "owners", "classes", "lengths")
    )
    if not len(regions):
        # Ignored text covers everything. One flat pixel still gives each weight a gradient.
        regions, classes = np.zeros((1, 2, outlines.RIBS, 2), np.float32), np.zeros((1, 1), np.int32)
        owners, lengths = np.zeros(1, np.int64), np.zeros(1, np.int32)
    spans = int(rng.choice(layout.spans(regions)))
    aspects = np.divide(*outlines.sizes(regions)) / layout.MAX_ASPECT
    suits = (aspects > 0.55 * (spans - 1)) & ((aspects < 1.2 * spans) | (spans == layout.MAX_SPANS))
    chosen = np.resize(rng.permutation(np.flatnonzero(suits)), max(_FEWEST, words // spans))
    regions, turned = _misplaced(regions[chosen], rng), rng.random(len(chosen)) < _TURNED_SHARE
    regions[turned] = outlines.turned(regions[turned])
    return Practice(regions, owners[chosen], classes[chosen], lengths[chosen], turned, spans * layout.CROP_WIDTH)


def _misplaced(regions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = len(regions)
    roughness = rng.uniform(0.3, 1.4, (count, 1))
    slack = np.maximum(rng.normal(0, (0.12, 0.12, 0.08, 0.08), (count, 4)) * roughness, (-0.25, -0.25, -0.17, -0.17))
    regions = outlines.grown(regions, layout.CROP_MARGINS + slack)
    down = regions[:, 1] - regions[:, 0]  # (N, RIBS, 2)
    along = np.stack([down[..., 1], -down[..., 0]], -1)
    position = np.linspace(-1, 1, outlines.RIBS)
    tilt, bow, taper, lean = (rng.normal(0, spread, (count, 1)) * roughness for spread in (0.06, 0.07, 0.04, 0.08))
    ripple = rng.normal(0, 0.025, (2, count, outlines.RIBS)) * roughness
    drift = (tilt * position + bow * (position**2 - 0.4) + ripple[0])[..., None] * down + ripple[1][..., None] * along
    twist = (taper * position)[..., None] * down + lean[..., None] * along
    return (regions + np.stack([drift - twist, drift + twist], 1)).astype(np.float32)
