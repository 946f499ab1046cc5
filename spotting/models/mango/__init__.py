"""mango-fast, and the first revision of mango-r50: words are read through mask attention, with no RoI step."""

from typing import TYPE_CHECKING

import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry.resampling import Picture
from spotting.models import Batch, Engine
from spotting.models.config import ModelConfig
from spotting.models.dense.targets import cores, detection_targets
from spotting.models.mango import grid, reading
from spotting.models.word_targets import word_targets, words_to_read
from spotting.options import Options
from spotting.results import Word

if TYPE_CHECKING:
    from spotting.models.network import Network


class Mango:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        """Adds `words.cells` (N, 1, 2): the centre of one cell that each word occupies."""
        config, size = self._config, scenes[0].image.shape[1::-1]
        words = word_targets(*words_to_read(scenes, rng, 256), config.charset, config.max_length)
        cells, cell = np.zeros((len(words["words.owners"]), 1, 2)), grid.cell_size(config.grid, *size)
        for owner in np.unique(words["words.owners"]):
            own = words["words.owners"] == owner
            cells[own] = grid.occupied(cores(words["words.outlines"][own]), cell, 1, rng).centres
        return detection_targets(scenes, rng) | words | {"words.cells": cells}

    def network(self) -> "Network":
        from spotting.models.mango.network import MangoNetwork

        return MangoNetwork(self._config)

    def longest_text(self, aspect: float) -> int:
        return self._config.max_length

    def predict(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        return reading.predict(engine, self._config, image, options)
