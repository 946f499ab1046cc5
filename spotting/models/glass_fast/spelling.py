"""Where the reader hesitates between spellings, a common word is the likelier. What it is sure of stays as it is."""

import heapq
from collections import defaultdict
from functools import cache
from itertools import compress
from operator import itemgetter

import numpy as np

from spotting.models.ctc import Reading, Token
from spotting.text import vocabulary
from spotting.text.scripts import CJK, MARKS, cjk_characters

_SURE, _HOPELESS = 0.97, 0.06  # a word's confidence
_LEAST_CHANCE = 0.01  # of a class at one step
_BEAM = 12
_LONGEST = 24  # characters
_RAREST, _PAIR_RAREST, _SLOPE = 5e6, 2e6, 0.4
_FOREIGN_ODDS = 0.1  # of a character that the rest of the run's language lacks, such as 歷 among Japanese

type Choices = list[tuple[str, float]]
"""What one step may be, with each one's chance. The blank is the empty string."""


def respelled(reading: Reading, probabilities: np.ndarray, charset: str) -> Reading:
    """`probabilities` (steps, classes) are those that gave the reading."""
    tokens, confidence = [], reading.confidence
    for token in reading.tokens:
        better = token
        if token.confidence < _SURE and set(token.text).isdisjoint(MARKS):
            start, end = (round(share * len(probabilities) - 0.5) for share in (token.start, token.end))
            if CJK.search(token.text):
                better = _by_pairs(token, _choices(probabilities[start + 1 : end], charset))
            elif token.confidence > _HOPELESS and _is_wordlike(token.text):
                better = _by_word(token, _choices(probabilities[start + 1 : end], charset))
            confidence *= better.confidence / max(token.confidence, 1e-30)
        tokens.append(better)
    return reading._replace(tokens=tuple(tokens), confidence=min(confidence, 1.0))


def _is_wordlike(text: str) -> bool:
    return len(text) <= _LONGEST and 2 * sum(map(str.isalpha, text)) > len(text) > 1


def _choices(probabilities: np.ndarray, charset: str) -> list[Choices]:
    steps: list[Choices] = [[] for _ in probabilities]
    places = np.divmod(np.flatnonzero(probabilities > _LEAST_CHANCE), probabilities.shape[1])
    for step, index, chance in zip(*(part.tolist() for part in (*places, probabilities[places])), strict=True):
        if (character := charset[index - 1] if index else "") != " ":
            steps[step].append((character, chance))
    return steps


def _spellings(steps: list[Choices]) -> dict[str, float]:
    """The likeliest texts, each with its chance over all the ways in which the steps spell it."""
    beam = {("", ""): 1.0}  # by text and last step
    for choices in filter(None, steps):
        grown = defaultdict[tuple[str, str], float](float)
        for (text, last), chance in beam.items():
            for character, own in choices:
                grown[text if character == last else text + character, character] += chance * own
        beam = grown if len(grown) <= _BEAM else dict(heapq.nlargest(_BEAM, grown.items(), itemgetter(1)))
    spellings = defaultdict[str, float](float)
    for (text, _), chance in beam.items():
        spellings[text] += chance
    return spellings


def _odds_by_rank(key: str, rarest: float) -> float:
    """Against an unknown string, which stands at the rank `rarest`."""
    return max((rarest / vocabulary.rank_of(key)) ** _SLOPE, 1)


def _odds(key: str) -> float:
    is_telling = len(key) >= vocabulary.SHORTEST or not key.isascii()
    return _odds_by_rank(key, _RAREST) if is_telling else 1


def _by_word(token: Token, steps: list[Choices]) -> Token:
    spellings, chances = _spellings(steps), defaultdict[str, float](float)
    for text, chance in spellings.items():
        chances[text.lower()] += chance
    if not (own := chances.get(token.text.lower())):
        return token
    # On the scale of the token's confidence, which also holds doubt about the spaces around it.
    scale = min(token.confidence / own, 1 / sum(chances.values()))
    odds = {text: _odds(vocabulary.key_of(text)) for text in chances}
    best = max(chances, key=lambda text: chances[text] * odds[text])
    total = 1 + sum(scale * chance * (odds[text] - 1) for text, chance in chances.items())
    cased = max((text for text in spellings if text.lower() == best), key=spellings.__getitem__)
    return token._replace(text=cased or token.text, confidence=scale * chances[best] * odds[best] / total)


def _by_pairs(token: Token, steps: list[Choices]) -> Token:
    """Each character in turn, by the pairs that it makes with its neighbours."""
    slots: list[dict[str, float]] = []
    last = ""
    for choices in filter(None, steps):
        character, _ = max(choices, key=itemgetter(1))
        if character and character != last:
            slots.append(dict(choices))
        last = character
    text, confidence = list(token.text), token.confidence
    if len(slots) != len(text):
        return token
    native = _likeliest_repertoire(token.text)
    for at, slot in enumerate(slots):
        if len(slot) > 1 + ("" in slot) and text[at] in slot:
            before, after = "".join(text[max(at - 1, 0) : at]), "".join(text[at + 1 : at + 2])
            weighed = {
                one: chance * _pair_odds(before + one) * _pair_odds(one + after) * _script_odds(one, native)
                for one, chance in slot.items()
                if one
            }
            best = max(weighed, key=weighed.__getitem__)
            share = sum(slot[one] for one in weighed)
            confidence *= share * weighed[best] / sum(weighed.values()) / slot[text[at]]
            text[at] = best
    return token._replace(text="".join(text), confidence=min(confidence, 1.0))


def _pair_odds(pair: str) -> float:
    return _odds_by_rank(pair, _PAIR_RAREST) if len(pair) == 2 and min(pair) > "\u3000" else 1


def _script_odds(character: str, native: frozenset[str]) -> float:
    return _FOREIGN_ODDS if character not in native and character.isalpha() and CJK.match(character) else 1


def _likeliest_repertoire(text: str) -> frozenset[str]:
    """The characters of the languages that could have written the most of this text."""
    counts = tuple(sum(map(own.__contains__, text)) for own in _repertoires())
    return _joined(tuple(count == max(counts) for count in counts))


@cache
def _repertoires() -> list[frozenset[str]]:
    return list(map(frozenset, cjk_characters().values()))


@cache
def _joined(chosen: tuple[bool, ...]) -> frozenset[str]:
    return frozenset().union(*compress(_repertoires(), chosen))
