"""MANGO as in its paper: centre lines, and mask attention over the whole feature map from an S x S grid."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.geometry.resampling import Picture, padded, resized
from spotting.models import Batch, Engine, scores
from spotting.models.config import ModelConfig
from spotting.models.dense.outlining import as_words
from spotting.models.dense.targets import cores, detection_targets
from spotting.models.mango import grid
from spotting.models.mango_r50 import centre_lines
from spotting.models.word_targets import word_targets, words_to_read
from spotting.options import Options
from spotting.results import Attention, Word

if TYPE_CHECKING:
    from spotting.models.network import Network

_SIZE_MULTIPLE = 32
_CELLS_PER_WORD = 8  # drawn at random for training


class MangoR50:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        """`core` and `weight` (B, H/4, W/4), `words.*`, and `words.cells` (N, K): cells that each word occupies."""
        config = self._config
        words = word_targets(*words_to_read(scenes, rng, 256), config.charset, config.max_length)
        words = {name: part[words["words.lengths"] > 0] for name, part in words.items()}
        cell_size = np.array(scenes[0].image.shape[1::-1]) / config.grid
        cells = np.zeros((len(words["words.owners"]), _CELLS_PER_WORD), np.int64)
        for owner in np.unique(words["words.owners"]):
            own = words["words.owners"] == owner
            occupied = grid.occupied(cores(words["words.outlines"][own]), cell_size, _CELLS_PER_WORD, rng)
            numbers = (occupied.centres // cell_size).clip(0, config.grid - 1) @ (1, config.grid)
            # A word with fewer cells goes round them again.
            turns = np.arange(_CELLS_PER_WORD) % (occupied.ratios > 0).sum(1, keepdims=True)
            cells[own] = np.take_along_axis(numbers, turns, 1)
        maps = detection_targets(scenes, rng)
        return {"core": maps["core"], "weight": maps["weight"], **words, "words.cells": cells}

    def network(self) -> "Network":
        from spotting.models.mango_r50.network import MangoR50Network

        return MangoR50Network(self._config)

    def longest_text(self, aspect: float) -> int:
        return self._config.max_length

    def predict(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        """At one scale: each connected centre line is a word, and the cells that it occupies vote on its text."""
        config, size = self._config, np.array(image.shape[1::-1])
        scale = options.size / size.max() if options.size else config.search_scale(*size.tolist())
        small = np.maximum((size * scale).round().astype(int), 1)
        picture = padded(resized(image, *small.tolist()), _SIZE_MULTIPLE)
        logits, features = engine.run("detector", picture[None])
        lines = [centre_lines.of_whole(*small.tolist())] if options.cropped else centre_lines.find(logits[0])
        if not lines:
            return []

        cells, ratios = zip(*(line.cells(config.grid, *picture.shape[1::-1]) for line in lines), strict=True)
        counts, boxes = [len(own) for own in cells], [line.surroundings() for line in lines]
        owners = np.repeat(np.arange(len(lines)), counts)
        probabilities, attention = engine.run(
            "read", features, np.concatenate(cells), owners, np.array(boxes, np.float32)
        )
        by_word = np.split(options.restricted(probabilities, config.charset), np.cumsum(counts)[:-1])

        words, to_image = [], size / small
        for line, box, votes, weights, masks in zip(lines, boxes, by_word, ratios, attention, strict=True):
            [text], confidence = grid.vote(votes[None], weights[None], config.charset)
            masks = masks[: len(text)]
            if options.cropped:
                region, is_curved = outlines.from_quads(upright((0, 0), small)[None])[0], False
            else:
                region, is_curved = line.outline(centre_lines.reading_angle(masks, box))
            score = scores.raw_scores(confidence, np.array([line.score]))
            [word] = as_words([text.strip()], score, region[None] * to_image, np.array([is_curved]))
            words.append(replace(word, attention=Attention(masks.copy(), box.corners() * to_image)))
        return [word for word in words if word.text and options.keeps(word)]
