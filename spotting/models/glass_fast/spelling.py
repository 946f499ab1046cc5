"""Reads the outlines that the detector found, each the right way up."""

from dataclasses import dataclass

import numpy as np

from spotting import outlines
from spotting.models import Engine, ctc
from spotting.models.dense import layout
from spotting.models.dense.looks import Look
from spotting.models.glass_fast.crops import CONTEXT_HEIGHT, CROP_HEIGHT, CROP_MARGINS, CROP_WIDTH, STEP, spans_of
from spotting.options import Options
from spotting.resampling import straightened
from spotting.results import Word

_MAX_CROPS = 32  # of the base width, in one call of the reader
_SURE_OF_DIRECTION = 1.5


@dataclass(frozen=True, slots=True)
class Speller:
    """For one full-size image."""

    engine: Engine
    charset: str
    image: np.ndarray
    options: Options

    def read(self, look: Look) -> list[Word]:
        found, regions, context = look.found, look.regions, look.features
        texts, sureness, upside_down = self._spell(regions, found.outlines, context)
        # The detector sees the word's surroundings and the reader its letters. Where they are not sure, try both ways.
        doubtful = np.flatnonzero(found.certainty - upside_down < _SURE_OF_DIRECTION)
        if len(doubtful):
            turned = outlines.turned(regions[doubtful])
            others, other_sureness, other_upside_down = self._spell(
                turned, outlines.turned(found.outlines[doubtful]), context
            )
            evidence = found.certainty[doubtful] + (other_upside_down - upside_down[doubtful]) / 2
            better = evidence + np.log((sureness[doubtful] + 0.01) / (other_sureness + 0.01)) < 0
            chosen, regions = doubtful[better], regions.copy()
            texts[chosen], sureness[chosen], regions[chosen] = others[better], other_sureness[better], turned[better]
        words = found.words(regions, list(texts), sureness)
        return [word for word in words if word.text and self.options.keeps(word)]

    def _spell(self, regions: np.ndarray, searched: np.ndarray, context: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each region's text, how sure that is, and the logit that the region is upside down."""
        texts, sureness, upside_down = np.empty(len(regions), object), np.empty(len(regions)), np.empty(len(regions))
        spans = spans_of(regions)
        regions, searched = (outlines.grown(part, CROP_MARGINS) for part in (regions, searched))
        for span in np.unique(spans).tolist():
            alike, width = np.flatnonzero(spans == span), span * CROP_WIDTH
            for group in np.array_split(alike, -(-len(alike) * span // _MAX_CROPS)):
                crops = straightened(self.image, regions[group], CROP_HEIGHT, width)
                seen = straightened(context, searched[group] / layout.STRIDE, CONTEXT_HEIGHT, width // STEP)
                probabilities, upside_down[group] = self.engine.run("reader", crops, seen)
                probabilities = self.options.restricted(probabilities, self.charset)
                texts[group], sureness[group] = ctc.decode(probabilities, self.charset)
        return texts, sureness, upside_down
