"""Reads outlines: each the right way up, and by the reader of its script."""

from dataclasses import dataclass
from itertools import batched

import numpy as np

from spotting.geometry import outlines
from spotting.geometry.resampling import Picture, concatenated, straightened
from spotting.models import Engine, scores
from spotting.models.config import ModelConfig
from spotting.models.ctc import Reading
from spotting.models.dense import layout
from spotting.models.glass_fast import columns, crops, priors
from spotting.models.glass_fast.crops import CONTEXT_HEIGHT, CROP_HEIGHT, CROP_MARGINS, CROP_WIDTH, STEP
from spotting.options import Options
from spotting.text.scripts import CJK, CJK_MARK, MARKS, STACKED_MARK

_MOST_SPANS = 16  # in one call of a reader; more would not fit a core's cache
_SURE_OF_DIRECTION = 1.5
# The detector knows the way up of Chinese, Japanese and Korean less well than it thinks.
_MOST_CERTAINTY = {"reader": 3.0, "cjk_reader": 0.5}
_MAY_BE_A_COLUMN, _SURE_OF_A_COLUMN, _COLUMN_GUESSES = 0.45, 0.85, 3
_SAMPLE, _SURELY_CJK = 6, 0.6  # long strips that tell a page's script, and the worth of a reading
_MOSTLY_CJK, _SURE_AMONG_CJK = 0.4, 0.95  # a share of the strips, and the worth of a reading in an alphabet
_NEAR_GAP = 0.25  # in word heights


@dataclass(frozen=True, slots=True)
class Strips:
    """N outlines to read, each a word or several."""

    regions: np.ndarray  # in the image
    seen: np.ndarray  # the same, in the picture of the view that found each
    views: np.ndarray  # (N,) the number of that view
    certainty: np.ndarray  # (N,) logit that it reads this way and not upside down
    gaps: np.ndarray  # (N, most): the `u` of each gap between the words that the detector saw in it, then NaN

    def __getitem__(self, chosen: np.ndarray) -> "Strips":
        return Strips(
            self.regions[chosen], self.seen[chosen], self.views[chosen], self.certainty[chosen], self.gaps[chosen]
        )

    def at_gaps(self, steps: int) -> np.ndarray:
        """(N, steps): whether each step of the reader is near a gap."""
        aspects = np.divide(*outlines.sizes(self.regions))[:, None]
        margin = CROP_MARGINS[0]
        places = (np.arange(steps) + 0.5) / steps * (aspects + 2 * margin) - margin  # in word heights
        return (np.abs(places[:, :, None] - (self.gaps * aspects)[:, None]) < _NEAR_GAP).any(2)

    def turned(self, chosen: np.ndarray | bool = True) -> "Strips":
        """With the `chosen` ones, (N,), upside down."""
        rows = np.reshape(chosen, (-1, 1))
        regions, seen = (
            np.where(rows[..., None, None], outlines.turned(own), own) for own in (self.regions, self.seen)
        )
        certainty = np.where(chosen, -self.certainty, self.certainty)
        return Strips(regions, seen, self.views, certainty, np.where(rows, 1 - self.gaps, self.gaps))


@dataclass(frozen=True, slots=True)
class Recognizer:
    """For one full-size image. `features` holds each view's map; with none, the reader gets zeros."""

    engine: Engine
    config: ModelConfig
    image: Picture
    options: Options
    features: list[Picture]

    def read(self, strips: Strips) -> tuple[list[Reading], np.ndarray]:
        """Each strip's reading, and whether that is of the strip turned upside down."""
        if STACKED_MARK not in self.config.charset:
            return self._both_ways("reader", strips)
        readings, is_turned = self._by_script(strips)
        for index, (reading, region) in enumerate(zip(readings, strips.regions, strict=True)):
            if _is_stacked(reading) or (_worth(reading) < _MAY_BE_A_COLUMN and columns.is_vertical(region)):
                column = columns.downwards(outlines.turned(region[None])[0] if is_turned[index] else region)
                stacked = self._column(column, _is_stacked(reading))
                if _worth(stacked) > max(_worth(reading), _MAY_BE_A_COLUMN):
                    readings[index], is_turned[index] = stacked, not np.array_equal(column, region)
        return readings, is_turned

    def _by_script(self, strips: Strips) -> tuple[list[Reading], np.ndarray]:
        """The reader of alphabets says which strips are the CJK reader's. On a CJK page, a few tell for all."""
        count = len(strips.regions)
        readings, is_turned = [Reading((), 0.0, 0.0)] * count, np.zeros(count, bool)

        def read(stage: str, chosen: np.ndarray) -> None:
            found, is_turned[chosen] = self._both_ways(stage, strips[chosen])
            for index, reading in zip(chosen.tolist(), found, strict=True):
                readings[index] = reading

        def marked(chosen: np.ndarray) -> np.ndarray:
            return chosen[np.array([_is_cjk(readings[index]) for index in chosen], bool)]

        long = np.flatnonzero(crops.spans_of(strips.regions) > 1)
        is_sampled = self.config.cjk_charset and len(long) > 2 * _SAMPLE
        sample = long[:: len(long) // _SAMPLE + 1] if is_sampled else long[:0]
        read("reader", sample)
        presumed = np.setdiff1d(long, sample) if len(marked(sample)) > 0.7 * len(sample) else long[:0]
        read("cjk_reader", presumed)
        presumed_readings = {at: (readings[at], is_turned[at]) for at in presumed.tolist()}
        settled = [at for at in presumed if CJK.search(readings[at].text) and _worth(readings[at]) > _SURELY_CJK]
        read("reader", np.setdiff1d(np.arange(count), [*sample, *settled]))
        routed = marked(np.arange(count)) if self.config.cjk_charset else long[:0]
        read("cjk_reader", np.setdiff1d(routed, presumed))
        for at in np.intersect1d(routed, presumed).tolist():
            readings[at], is_turned[at] = presumed_readings[at]
        if len(routed) + len(settled) > _MOSTLY_CJK * count:
            # A lone simple character, such as 이 or 十, passes for Latin signs.
            others = np.setdiff1d(np.arange(count), [*routed, *presumed])
            doubtful = others[np.array([_worth(readings[at]) < _SURE_AMONG_CJK for at in others], bool)]
            for at, reading, turned in zip(doubtful, *self._both_ways("cjk_reader", strips[doubtful]), strict=True):
                if CJK.search(reading.text) and _worth(reading) > _worth(readings[at]):
                    readings[at], is_turned[at] = reading, turned
        return readings, is_turned

    def _both_ways(self, stage: str, strips: Strips) -> tuple[list[Reading], np.ndarray]:
        """The detector sees a word's surroundings and the reader its letters. Where they doubt, try both ways."""
        # The detector often takes Hangul for upside down, and most pages are upright.
        is_turned = (strips.regions[:, 0, -1, 0] < strips.regions[:, 0, 0, 0]) & (stage == "cjk_reader")
        strips = strips.turned(is_turned)
        readings = self._read(stage, strips)
        upside_down = np.array([reading.upside_down for reading in readings])
        certainty = strips.certainty.clip(-_MOST_CERTAINTY[stage], _MOST_CERTAINTY[stage])
        doubtful = np.flatnonzero(certainty - upside_down < _SURE_OF_DIRECTION)
        if stage == "cjk_reader":
            # Its characters are not legible upside down.
            doubtful = doubtful[np.array([_worth(readings[index]) < _SURELY_CJK for index in doubtful], bool)]
        elif self.config.cjk_charset:
            doubtful = doubtful[np.array([CJK_MARK not in readings[index].text for index in doubtful], bool)]
        for index, other in zip(doubtful, self._read(stage, strips[doubtful].turned()), strict=True):
            evidence = certainty[index] + (other.upside_down - upside_down[index]) / 2
            if evidence + np.log((readings[index].confidence + 0.01) / (other.confidence + 0.01)) < 0:
                readings[index], is_turned[index] = other, not is_turned[index]
        return readings, is_turned

    def _read(self, stage: str, strips: Strips) -> list[Reading]:
        if not len(strips.regions):
            return []
        narrow_aspect = self.config.narrow_aspect if stage == "reader" else 0
        widths = crops.widths_to_read(strips.regions, crops.span_aspect(self.config.charset_of(stage)), narrow_aspect)
        regions, readings = outlines.grown(strips.regions, CROP_MARGINS), dict[int, Reading]()
        for width in set(widths.tolist()):
            for members in batched(np.flatnonzero(widths == width).tolist(), _MOST_SPANS * CROP_WIDTH // width):
                group = np.array(members)
                cuts = straightened(self.image, regions[group], CROP_HEIGHT, width)
                context = self._context(strips[group], width // STEP) if stage == "reader" else None
                readings |= dict(
                    zip(members, self._run(stage, cuts, context, strips[group].at_gaps(width // STEP)), strict=True)
                )
        return [readings[index] for index in range(len(widths))]

    def _context(self, strips: Strips, steps: int) -> Picture | None:
        """(N, 4, steps, channels): the detector's features along each strip. Strips are in order of their views."""
        if not self.features:
            return None
        seen = outlines.grown(strips.seen, CROP_MARGINS) / layout.STRIDE
        parts = (
            straightened(self.features[view], seen[strips.views == view], CONTEXT_HEIGHT, steps)
            for view in np.unique(strips.views)
        )
        return concatenated(list(parts))

    def _run(self, stage: str, cuts: Picture, context: Picture | None, at_gaps: np.ndarray) -> list[Reading]:
        if context is None and stage == "reader":
            context = np.zeros((len(cuts), CONTEXT_HEIGHT, cuts.shape[2] // STEP, layout.CONTEXT), np.float32)
        probabilities, upside_down = self.engine.run(stage, *(part for part in (cuts, context) if part is not None))
        charset = self.config.charset_of(stage)
        return priors.decode(self.options.restricted(probabilities, charset), charset, upside_down, at_gaps)

    def _column(self, region: np.ndarray, is_marked: bool) -> Reading:
        """The best reading of a few guesses at how many characters stand in it."""
        best = Reading((), 0.0, 0.0)
        for cuts in columns.likely_cuts(self.image, region)[:_COLUMN_GUESSES]:
            row = columns.as_row(self.image, region, cuts, crops.span_aspect(self.config.cjk_charset))
            no_gaps = np.zeros((1, row.shape[2] // STEP), bool)
            [reading] = self._run("reader", row, None, no_gaps)
            if (CJK_MARK in reading.text or (is_marked and not reading.text)) and self.config.cjk_charset:
                [reading] = self._run("cjk_reader", row, None, no_gaps)
            if column := columns.as_column(reading, len(cuts) - 1):
                best = max(best, column, key=_worth)
            if _worth(best) > _SURE_OF_A_COLUMN:
                break
        return best


def _is_stacked(reading: Reading) -> bool:
    return reading.text.count(STACKED_MARK) > len(reading.text) / 2


def _is_cjk(reading: Reading) -> bool:
    return CJK_MARK in reading.text and not _is_stacked(reading)


def _worth(reading: Reading) -> float:
    """Its confidence, on one scale for short and long runs. Reading nothing, or only marks, is worth nothing."""
    if not reading.text or not set(reading.text).isdisjoint(MARKS):
        return 0.0
    return scores.as_a_word(reading.confidence, reading.text)[0]
