"""From the detector's outlines to words. Neighbours on a line are read together, and cut where the reader sees spaces.

So the reader mends words that the detector broke or merged, and sees the punctuation between them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spotting.geometry import lines, outlines
from spotting.geometry.resampling import Picture
from spotting.models.ctc import Reading, Token
from spotting.models.dense.outlining import Found
from spotting.models.dense.search import View
from spotting.models.glass_fast import addresses
from spotting.models.glass_fast.cells import cut_at_rules
from spotting.models.glass_fast.crops import CROP_MARGINS
from spotting.models.glass_fast.recognition import Recognizer, Strips
from spotting.models.word_targets import owners_of
from spotting.text.scripts import UNSPACED
from spotting.text.shapes import reads_shapes

# In word heights.
_WIDEST_SPACE = 1.9  # with a dash in it
_LONGEST_PHRASE, _LONGEST_WORD = 17.0, 70.0
_BROKEN = 0.08  # a narrower gap may be within a word, so no phrase ends there
_LEAST_GAP = -0.05  # that the reader is told of; outlines are a little loose
_SNAP = 0.55  # a cut this near to where the detector ended a word moves there
_HALF_SPACE = 0.1

_CLEAR = 0.8  # the detector's score for words that are read together
_SURELY_ONE_WORD = 0.9  # and for an outline that is not searched for a table's rules
_SURE = 0.9  # the reader's; under it, a phrase's word is also read alone
_LOST = 0.55  # under it, a word is unlikely to be kept
_ICON_DOUBT = 5  # the power of the confidence of a sign that starts a line
_MOST_PRIOR = 4.0  # logit that a word reads the way that the rest do


class Part(NamedTuple):
    """A word, and which of the detector's outlines lie under it."""

    text: str
    confidence: float
    region: np.ndarray  # (2, RIBS, 2)
    members: list[int]


@dataclass(frozen=True, slots=True)
class Candidates:
    """The outlines of several views, with the detector's opinion of each."""

    strips: Strips
    curved: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, views: list[View]) -> "Candidates":
        found = Found.joined([view.found for view in views])
        regions = [view.regions for view in views]
        no_gaps = np.zeros((len(found.outlines), 0))
        strips = Strips(np.concatenate(regions), found.outlines, owners_of(regions), found.certainty, no_gaps)
        return cls(_agreeing(strips), found.curved, found.scores)

    def by_cell(self, image: Picture) -> "Candidates":
        """With an outline for each cell, where one ran across a table's rules."""
        cells = cut_at_rules(image, self.strips.regions, (self.scores < _SURELY_ONE_WORD) & ~self.curved)
        sources = owners_of([cells.get(index, [index]) for index in range(len(self.scores))])
        strips = self.strips[sources]
        for index, stretches in cells.items():
            for regions in (strips.regions, strips.seen):
                whole = regions[sources == index][0]
                regions[sources == index] = [outlines.part(whole, start, end, 0, 1) for start, end in stretches]
        return Candidates(strips, self.curved[sources], self.scores[sources])


def read_words(recognizer: Recognizer, candidates: Candidates) -> list[Part]:
    strips = candidates.strips
    knows_spaces = reads_shapes(recognizer.config.charset)
    groups = _phrases(candidates) if knows_spaces else [[index] for index in range(len(strips.regions))]
    parts = _read_groups(recognizer, strips, groups)
    # A phrase's crop fits each word less well than its own does.
    in_phrases = {index for group in groups if len(group) > 1 for index in group}
    doubtful = (part for part in parts if part.confidence < _SURE and not UNSPACED.search(part.text))
    unsure = sorted({index for part in doubtful for index in part.members} & in_phrases)
    alone = _by_member(_read_groups(recognizer, strips, [[index] for index in unsure]))
    for members in dict.fromkeys(tuple(part.members) for part in parts if alone.keys() >= set(part.members)):
        together = [part for part in parts if not set(members).isdisjoint(part.members)]
        apart = [part for index in members for part in alone[index]]
        is_own = all(tuple(part.members) == members for part in together)
        # The pieces of a broken word are each sure, so they stand in only for a reading that would be lost.
        may_part = len(members) == 1 or together[0].confidence < _LOST
        if is_own and may_part and len(apart) >= len(together) and _worth(apart) > _worth(together):
            parts = [part for part in parts if tuple(part.members) != members] + apart
    return parts


def _by_member(parts: list[Part]) -> dict[int, list[Part]]:
    grouped: dict[int, list[Part]] = {}
    for part in parts:
        grouped.setdefault(part.members[0], []).append(part)
    return grouped


def _worth(parts: list[Part]) -> float:
    return sum(part.confidence * len(part.text) for part in parts)


def _agreeing(strips: Strips) -> Strips:
    """A word whose own shape says little, such as a lone 8, reads the way that the words around it do."""
    chords = (strips.regions[:, :, -1] - strips.regions[:, :, 0]).mean(1) @ np.array([1, 1j], np.complex64)
    headings, weights = chords / (np.abs(chords) + 1e-6), np.minimum(strips.certainty, 4)
    others = (weights * headings).sum() - weights * headings
    agreement = (others * headings.conj()).real / (weights.sum() - weights + 8)
    certainty = strips.certainty + _MOST_PRIOR * agreement
    return replace(strips, certainty=certainty).turned(certainty < 0)


def _phrases(candidates: Candidates) -> list[list[int]]:
    """Runs of clear, straight neighbours that one view saw side by side, in order of their views."""
    strips = candidates.strips
    following, gaps = lines.successors(strips.regions, _WIDEST_SPACE)
    (lengths, heights), seen_heights = outlines.sizes(strips.regions), outlines.sizes(strips.seen)[1]
    centres, seen_centres = strips.regions.mean((1, 2)), strips.seen.mean((1, 2))
    expected = (centres[following] - centres) * (seen_heights / heights)[:, None]
    is_same_tile = np.abs(seen_centres[following] - seen_centres - expected).sum(1) < seen_heights
    is_clear = (candidates.scores >= _CLEAR) & ~candidates.curved
    is_broken = (gaps < _BROKEN) & ~candidates.curved & ~candidates.curved[following]
    joins = (strips.views == strips.views[following]) & is_same_tile & (is_broken | (is_clear & is_clear[following]))

    groups: list[list[int]] = []
    for line in lines.chains(np.where(joins, following, -1)):
        room, may_end = 0.0, True
        for index in line:
            if may_end and lengths[index] > room:
                groups.append([])
                room = _LONGEST_PHRASE * heights[line].max()
            groups[-1].append(index)
            room -= lengths[index] + gaps[index] * heights[index]
            may_end = not is_broken[index] or room < -_LONGEST_WORD * heights[index]
    return sorted(groups, key=lambda group: strips.views[group[0]])


def _read_groups(recognizer: Recognizer, strips: Strips, groups: list[list[int]]) -> list[Part]:
    if not groups:
        return []
    around = lines.envelopes(strips.regions, groups)
    extents = [_extents(region, strips.regions[group]) for region, group in zip(around, groups, strict=True)]
    gaps = np.full((len(groups), max(map(len, groups)) - 1), np.nan)
    for row, extent, aspect in zip(gaps, extents, np.divide(*outlines.sizes(around)), strict=True):
        ends, starts = extent[:-1, 1], extent[1:, 0]
        row[: len(ends)] = np.where((starts - ends) * aspect > _LEAST_GAP, (starts + ends) / 2, np.nan)
    certainty = np.array([strips.certainty[group].max() for group in groups])
    views = strips.views[[group[0] for group in groups]]
    readings, turned = recognizer.read(Strips(around, lines.envelopes(strips.seen, groups), views, certainty, gaps))

    parts = []
    for group, region, extent, reading, is_turned in zip(groups, around, extents, readings, turned, strict=True):
        members = strips.regions[group]
        if is_turned:
            group, region, members = group[::-1], region[::-1, ::-1], outlines.turned(members[::-1])
            extent = 1 - extent[::-1, [1, 0, 3, 2]]
        parts += _cut(reading, region, group, members, extent)
    return parts


def _cut(
    reading: Reading, region: np.ndarray, group: list[int], members: np.ndarray, extents: np.ndarray
) -> list[Part]:
    """A strip's words. Where one is just what the detector outlined, it keeps that outline."""
    if len(group) == 1 and addresses.WHOLE.fullmatch(reading.as_one_word().text):
        reading = reading.as_one_word()
    if len(group) == 1 and len(reading.tokens) <= 1:
        return [Part(reading.text, reading.confidence, region, group)]
    length, height = (float(size[0]) for size in outlines.sizes(region[None]))
    aspect = length / height
    starts, ends, tops, bottoms = extents.T
    parts: list[Part] = []
    for token in reading.tokens:
        start, end = _place(token, aspect)
        overlaps = (np.minimum(ends, end) - np.maximum(starts, start)) / np.minimum(ends - starts, end - start)
        under = np.flatnonzero(overlaps >= min(0.5, overlaps.max()))
        first, last = under[0], under[-1]
        # The reader puts a space anywhere in a gap, and the detector knows where the ink stops.
        starts_there = start < starts[first] + _SNAP / aspect
        ends_there = end > ends[last] - _SNAP / aspect
        if overlaps.max() > 0 and first == last and starts_there and ends_there:
            place = members[first]
        else:
            if overlaps.max() > 0:
                start, end = starts[first] if starts_there else start, ends[last] if ends_there else end
            place = outlines.part(region, start, end, tops[under].min(), bottoms[under].max())
        may_be_an_icon = not parts and not any(sign.isalpha() or sign.isdecimal() for sign in token.text)
        confidence = token.confidence**_ICON_DOUBT if may_be_an_icon else token.confidence
        parts.append(Part(token.text, confidence, place, [group[index] for index in under]))
    return parts or [Part("", 0.0, member, [index]) for index, member in zip(group, members, strict=True)]


def _place(token: Token, aspect: float) -> tuple[float, float]:
    """From shares of the crop, which has margins, to shares of the outline."""
    margin = CROP_MARGINS[0]
    start, end = (share * (aspect + 2 * margin) - margin for share in (token.start, token.end))
    start = max(start + _HALF_SPACE, 0)
    return start / aspect, max(min(end - _HALF_SPACE, aspect), start + _HALF_SPACE) / aspect


def _extents(rectangle: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(M, 4): where each member starts, ends, and has its top and bottom, as shares of the rectangle around them."""
    if len(members) == 1:
        return np.array([[0, 1, 0, 1.0]])
    origin = rectangle[0, 0]
    sides = np.array([rectangle[0, -1] - origin, rectangle[1, 0] - origin])
    shares = (outlines.corners(members) - origin) @ (sides / (sides**2).sum(1, keepdims=True)).T  # (M, 4, 2)
    low, high = shares.min(1), shares.max(1)
    return np.stack([low[:, 0], high[:, 0], low[:, 1], high[:, 1]], 1)
