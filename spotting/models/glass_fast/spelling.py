"""Reads the outlines that the detector found, each the right way up."""

from dataclasses import dataclass

import numpy as np

from spotting import outlines
from spotting.models import Engine, ctc
from spotting.models.glass_fast import layout
from spotting.models.glass_fast.outlining import Found
from spotting.resampling import straightened
from spotting.results import Word

_MAX_CROPS = 32  # of the base width, in one call of the reader
_SURE_OF_DIRECTION = 1.5
_DETECTOR_SAY = 0.3  # the power of the detector's score in a word's score


@dataclass(frozen=True, slots=True)
class Speller:
    """For one full-size image."""

    engine: Engine
    charset: str
    image: np.ndarray

    def read(self, found: Found, regions: np.ndarray, context: np.ndarray) -> list[Word]:
        """`found` lies in the picture that gave the features `context`; `regions` are its outlines in the image."""
        if not len(regions):
            return []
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
        scores, polygons = sureness * found.scores**_DETECTOR_SAY, outlines.to_polygons(regions)
        corners = [0, outlines.RIBS - 1, outlines.RIBS, -1]
        return [
            Word.at(text.strip(), score, polygon if curved else polygon[corners])
            for text, score, polygon, curved in zip(texts, scores.tolist(), polygons, found.curved, strict=True)
            if text.strip()
        ]

    def _spell(self, regions: np.ndarray, searched: np.ndarray, context: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each region's text, how sure that is, and the logit that the region is upside down."""
        texts, sureness, upside_down = np.empty(len(regions), object), np.empty(len(regions)), np.empty(len(regions))
        spans = layout.spans(regions)
        regions, searched = (outlines.grown(part, layout.CROP_MARGINS) for part in (regions, searched))
        for span in np.unique(spans).tolist():
            alike, width = np.flatnonzero(spans == span), span * layout.CROP_WIDTH
            for group in np.array_split(alike, -(-len(alike) * span // _MAX_CROPS)):
                crops = straightened(self.image, regions[group], layout.CROP_HEIGHT, width)
                seen = straightened(
                    context, searched[group] / layout.STRIDE, layout.CONTEXT_HEIGHT, width // layout.STEP
                )
                probabilities, upside_down[group] = self.engine.run("reader", crops, seen)
                texts[group], sureness[group] = ctc.decode(probabilities, self.charset)
        return texts, sureness, upside_down
