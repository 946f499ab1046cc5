"""Puts together licence plates and web addresses that were read in part, or in pieces."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from spotting.geometry import lines
from spotting.models.glass_fast import addresses, plates
from spotting.models.glass_fast.recognition import Recognizer, Strips
from spotting.models.glass_fast.words import Part

_WIDEST_IN_ADDRESS = 0.5  # a gap, in word heights
_LEAST_FOR_A_PLATE = 0.2  # confidence
_MOST_BESIDE_A_PLATE = 40  # words; more make a page


def mended(recognizer: Recognizer, strips: Strips, parts: list[Part]) -> list[Part]:
    return _with_whole_addresses(_with_whole_plates(recognizer, strips, parts))


def _with_whole_plates(recognizer: Recognizer, strips: Strips, parts: list[Part]) -> list[Part]:
    if not recognizer.config.cjk_charset or len(parts) > _MOST_BESIDE_A_PLATE:
        return parts

    def whole(part: Part) -> Part:
        own = strips[np.array(part.members * 2)]
        regions, seen = (plates.lengthened(outline[0], part.text) for outline in (own.regions, own.seen))
        readings, _ = recognizer.read(replace(own, regions=regions, seen=seen))
        read = (
            Part(one.as_one_word().text, one.confidence, at, part.members)
            for one, at in zip(readings, regions, strict=True)
        )
        fitting = [one for one in read if plates.completes(one.text, part.text) and one.confidence > _LEAST_FOR_A_PLATE]
        return max(fitting, key=attrgetter("confidence"), default=part)

    return [whole(part) if len(part.members) == 1 and plates.may_be_cut_short(part.text) else part for part in parts]


def _with_whole_addresses(parts: list[Part]) -> list[Part]:
    if len(parts) < 2 or not any(addresses.WHOLE.match(part.text) for part in parts):
        return parts
    regions, joined = np.array([part.region for part in parts]), list[Part]()
    following, gaps = lines.successors(regions, _WIDEST_IN_ADDRESS)
    # Two views may each have read the same part.
    for line in lines.chains(np.where(gaps > -_WIDEST_IN_ADDRESS, following, -1)):
        joined.append(parts[line[0]])
        for part in (parts[index] for index in line[1:]):
            if addresses.goes_on((last := joined[-1]).text, part.text):
                [region] = lines.envelopes(np.array([last.region, part.region]), [[0, 1]])
                confidence = last.confidence * part.confidence
                joined[-1] = Part(last.text + part.text, confidence, region, last.members + part.members)
            else:
                joined.append(part)
    return joined
