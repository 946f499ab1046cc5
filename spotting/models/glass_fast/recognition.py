"""Reads the outlines that the detector found, each the right way up."""

from dataclasses import dataclass

import numpy as np

from spotting.geometry import outlines
from spotting.geometry.resampling import Picture, concatenated, straightened
from spotting.models import Engine, ctc
from spotting.models.dense import layout
from spotting.models.dense.scales import Look
from spotting.models.glass_fast.crops import (
    CONTEXT_HEIGHT,
    CROP_HEIGHT,
    CROP_MARGINS,
    CROP_WIDTH,
    MAX_ASPECT,
    STEP,
    spans_of,
)
from spotting.models.word_targets import owners_of
from spotting.options import Options
from spotting.results import Word

_MAX_CROPS = 16  # of the base width, in one call of the reader; more would not fit a core's cache
_SURE_OF_DIRECTION = 1.5
_CLEAR, _SURE = 0.85, 0.95  # a detector's score, and the reader's for a crop of half the width
_ENOUGH_SHORT = 12  # fewer do not pay for another call of the reader


@dataclass(frozen=True, slots=True)
class Speller:
    """For one full-size image."""

    engine: Engine
    charset: str
    image: Picture
    options: Options

    def read(self, looks: list[Look]) -> list[list[Word]]:
        """Each look's words. All go through the reader together."""
        if not looks:
            return []
        owners = owners_of([look.regions for look in looks])
        parts = ((look.regions, look.found.outlines, look.found.certainty, look.found.scores) for look in looks)
        regions, seen, certainty, scores = map(np.concatenate, zip(*parts, strict=True))
        widths = spans_of(regions) * CROP_WIDTH
        # Most short, clear words read as well at half the width. Those unsure or of mixed case are read again.
        is_short = (np.divide(*outlines.sizes(regions)) <= MAX_ASPECT / 2) & (scores >= _CLEAR)
        is_short &= is_short.sum() >= _ENOUGH_SHORT
        texts, sureness, upside_down = self._spell(regions, seen, widths >> is_short, owners, looks)
        is_mixed = np.array([text[1:] not in (text[1:].lower(), text[1:].upper()) for text in texts])
        if len(again := np.flatnonzero(is_short & ((sureness < _SURE) | is_mixed))):
            texts[again], sureness[again], upside_down[again] = self._spell(
                regions[again], seen[again], widths[again], owners[again], looks
            )
        # The detector sees the word's surroundings and the reader its letters. Where they are not sure, try both ways.
        doubtful = np.flatnonzero(certainty - upside_down < _SURE_OF_DIRECTION)
        if len(doubtful):
            turned = outlines.turned(regions[doubtful])
            others, other_sureness, other_upside_down = self._spell(
                turned, outlines.turned(seen[doubtful]), widths[doubtful], owners[doubtful], looks
            )
            evidence = certainty[doubtful] + (other_upside_down - upside_down[doubtful]) / 2
            better = evidence + np.log((sureness[doubtful] + 0.01) / (other_sureness + 0.01)) < 0
            chosen = doubtful[better]
            texts[chosen], sureness[chosen], regions[chosen] = others[better], other_sureness[better], turned[better]
        by_look = ((look.found, owners == number) for number, look in enumerate(looks))
        return [
            list(found.words(regions[own], texts[own], sureness[own], self.options).values()) for found, own in by_look
        ]

    def _spell(
        self, regions: np.ndarray, seen: np.ndarray, widths: np.ndarray, owners: np.ndarray, looks: list[Look]
    ) -> tuple[np.ndarray, ...]:
        """Each region's text, how sure that is, and the logit that it is upside down. `seen` is it in its own look."""
        texts, sureness, upside_down = np.empty(len(regions), object), np.empty(len(regions)), np.empty(len(regions))
        regions, seen = np.split(outlines.grown(np.concatenate([regions, seen]), CROP_MARGINS), 2)
        for width in set(widths.tolist()):
            alike, most = np.flatnonzero(widths == width), _MAX_CROPS * CROP_WIDTH // width
            for group in (alike[start : start + most] for start in range(0, len(alike), most)):
                crops = straightened(self.image, regions[group], CROP_HEIGHT, width)
                contexts = [
                    straightened(look.features, seen[own] / layout.STRIDE, CONTEXT_HEIGHT, width // STEP)
                    for number, look in enumerate(looks)
                    if len(own := group[owners[group] == number])
                ]
                probabilities, upside_down[group] = self.engine.run("reader", crops, concatenated(contexts))
                texts[group], sureness[group] = ctc.decode(
                    self.options.restricted(probabilities, self.charset), self.charset
                )
        return texts, sureness, upside_down
