"""GLASS in a compact form: a dense rotated-box head, outlines for curved words, fused features and CTC."""

from typing import TYPE_CHECKING

import numpy as np

from spotting.models import Batch, Engine
from spotting.models.config import ModelConfig
from spotting.models.glass_fast import predict, targets
from spotting.results import Word
from spotting.scenes import Scene

if TYPE_CHECKING:
    from spotting.models.network import Network


class GlassFast:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        return targets.targets(scenes, self._config.charset, rng)

    def network(self) -> "Network":
        from spotting.models.glass_fast.network import GlassFastNetwork

        return GlassFastNetwork(self._config)

    def predict(self, engine: Engine, image: np.ndarray, min_score: float) -> list[Word]:
        return predict.predict(engine, self._config, image, min_score)
