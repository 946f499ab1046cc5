"""GLASS in a compact form: a dense rotated-box head, outlines for curved words, fused features and CTC."""

from dataclasses import replace
from itertools import batched, chain, compress
from typing import TYPE_CHECKING

import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry.resampling import Picture
from spotting.models import Batch, Engine, scores
from spotting.models.config import ModelConfig
from spotting.models.dense import search
from spotting.models.dense.outlining import Found, as_words
from spotting.models.dense.targets import detection_targets
from spotting.models.glass_fast.crops import CROP_WIDTH, STEP, spans_for
from spotting.models.glass_fast.mending import mended
from spotting.models.glass_fast.phrases import joined_labels
from spotting.models.glass_fast.recognition import Recognizer
from spotting.models.glass_fast.words import Candidates, read_words
from spotting.models.word_targets import owners_of, word_targets, words_to_read
from spotting.options import Options
from spotting.results import Word
from spotting.text import scripts
from spotting.text.settling import settled
from spotting.text.shapes import reads_shapes

if TYPE_CHECKING:
    from spotting.models.network import Network

_MOST_WORDS = 28  # that one scene teaches in a step
_VIEWS_AT_ONCE = 3  # their words share calls of the reader, and their maps are in memory together
_LIKELY_TEXT, _SURELY_TEXT = 0.8, 0.88  # the detector's score for unread text: of another script, and of any
_MOSTLY_FOREIGN, _SURE_AMONG_FOREIGN = 0.4, 0.93


class GlassFast:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        charset, cjk_charset = self._config.charset, self._config.cjk_charset
        labels, owners = words_to_read(scenes, rng, _MOST_WORDS)
        batch = detection_targets(scenes, rng)
        if cjk_charset:
            own = np.flatnonzero([bool(scripts.CJK.search(label.text)) for label in labels])
            targets = word_targets([labels[index] for index in own], owners[own], cjk_charset)
            batch |= {name.replace("words.", "words.cjk."): part for name, part in targets.items()}
        if reads_shapes(charset):
            phrases = [joined_labels(scene, charset, rng) for scene in scenes]
            labels, owners = [*labels, *chain.from_iterable(phrases)], np.concatenate([owners, owners_of(phrases)])
        batch |= word_targets(labels, owners, charset)
        return {name: part for name, part in batch.items() if not name.endswith(".chars")}

    def network(self) -> "Network":
        from spotting.models.glass_fast.network import GlassFastNetwork

        return GlassFastNetwork(self._config)

    def longest_text(self, aspect: float) -> int:
        return int(spans_for(np.array(aspect))) * CROP_WIDTH // STEP

    def predict(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        if options.cropped:
            return self._predict_whole(engine, image, options)
        found: list[list[Word]] = []
        views = search.all_views(engine, image, *search.coarse_view(engine, self._config, image, options))
        for group in batched(views, _VIEWS_AT_ONCE):
            recognizer = Recognizer(engine, self._config, image, options, [view.features for view in group])
            found += self._words(recognizer, Candidates.of(list(group)).by_cell(image))
        return self._settled(search.merged(found), options)

    def _predict_whole(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        """The picture is known to hold text, so only a threshold of the user's own drops any."""
        if options.min_score == self._config.min_score:
            options = replace(options, min_score=0.0)
        found = Found.whole(image.shape[1], image.shape[0])
        candidates = Candidates.of([search.View(image, image, found, found.outlines)])
        [words] = self._words(Recognizer(engine, self._config, image, options, []), candidates)
        return self._settled(words, options)

    def _words(self, recognizer: Recognizer, candidates: Candidates) -> list[list[Word]]:
        """For each view. Text that is surely there but was not read is a word with no text."""
        parts = mended(recognizer, candidates.strips, read_words(recognizer, candidates))
        firsts = np.array([part.members[0] for part in parts])
        regions = np.array([part.region for part in parts])
        confidence, lengths = np.array([scores.as_a_word(part.confidence, part.text) for part in parts]).T
        detected = np.array([candidates.scores[part.members].max() for part in parts])
        raw = scores.raw_scores(confidence, detected)
        chances = scores.calibrated(raw, [part.text for part in parts], self._config.calibration).round(4)

        is_foreign = np.array([not set(part.text).isdisjoint(scripts.MARKS) for part in parts])
        if np.mean([scripts.UNREAD_MARK in part.text for part in parts]) >= _MOSTLY_FOREIGN:
            # Some words of an unknown script pass for Latin ones.
            is_foreign |= confidence < _SURE_AMONG_FOREIGN
        is_read = ~is_foreign & (lengths > 0) & (chances >= (recognizer.options.min_score or 0))
        is_wordlike = (lengths > 1) & (detected >= _SURELY_TEXT)
        kept = np.flatnonzero(is_read | is_wordlike | (is_foreign & (detected >= _LIKELY_TEXT)))
        texts = [parts[index].text if is_read[index] else "" for index in kept]
        words = as_words(texts, chances[kept], regions[kept], candidates.curved[firsts[kept]])
        views = candidates.strips.views[firsts[kept]]
        return [list(compress(words, views == view)) for view in np.unique(candidates.strips.views)]

    def _settled(self, words: list[Word], options: Options) -> list[Word]:
        if not words or not reads_shapes(self._config.charset):
            return words
        centres = np.array([word.box[:2] for word in words])
        texts = settled([word.text for word in words], centres, options.wishes)
        return [
            word if text == word.text else replace(word, text=text) for word, text in zip(words, texts, strict=True)
        ]
