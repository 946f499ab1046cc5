"""GLASS in a compact form: a dense rotated-box head, outlines for curved words, fused features and CTC."""

from typing import TYPE_CHECKING

import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry.resampling import Picture
from spotting.models import Batch, Engine
from spotting.models.config import ModelConfig
from spotting.models.dense import scales
from spotting.models.dense.targets import detection_targets
from spotting.models.glass_fast.crops import CROP_WIDTH, STEP, spans_for
from spotting.models.glass_fast.recognition import Speller
from spotting.models.word_targets import word_targets, words_to_read
from spotting.options import Options
from spotting.results import Word

if TYPE_CHECKING:
    from spotting.models.network import Network


class GlassFast:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        return detection_targets(scenes, rng) | word_targets(*words_to_read(scenes, rng, 48), self._config.charset)

    def network(self) -> "Network":
        from spotting.models.glass_fast.network import GlassFastNetwork

        return GlassFastNetwork(self._config)

    def longest_text(self, aspect: float) -> int:
        return int(spans_for(np.array(aspect))) * CROP_WIDTH // STEP

    def predict(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        seen = scales.all_looks(engine, image, *scales.first_look(engine, self._config, image, options))
        return scales.merged(Speller(engine, self._config.charset, image, options).read(seen))
