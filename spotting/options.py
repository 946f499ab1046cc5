"""Reading options, the same in Python, on the command line and over HTTP."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np

from spotting.errors import SpotError
from spotting.geometry import outlines
from spotting.results import Word
from spotting.text.look_alikes import restricted
from spotting.text.scripts import UNSPACED

MIN_SIZE, MAX_SIZE = 64, 8192
MAX_LEXICON = 1_000_000
_LONGEST_IN_A_RUN = 40  # characters of an entry


class _Model(Protocol):
    @property
    def readable(self) -> frozenset[str]: ...
    @property
    def min_score(self) -> float: ...


class OptionValues(TypedDict, total=False):
    """`Options` as keyword arguments, for type checkers, which cannot derive this."""

    min_score: float | None
    size: int | None
    characters: str | None
    lexicon: Iterable[str] | None
    lines: bool | None
    cropped: bool | None


def _option(kind: type, help: str) -> Any:
    return field(default=False if kind is bool else None, metadata={"kind": kind, "help": help})


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves the choice to the model. The commands' flags and the service's parameters are made from these."""

    min_score: float | None = _option(float, "Drop words that score less, from 0 to 1.")
    size: int | None = _option(int, "Search each image with its longer side this many pixels long.")
    characters: str | None = _option(str, "Read only these characters.")
    lexicon: Iterable[str] | None = _option(list, "Read only the words of this list.")
    lines: bool = _option(bool, "Join each line's words into one.")
    cropped: bool = _option(bool, "Each image is already one word or line: read it whole, with no search.")

    def __post_init__(self) -> None:
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise SpotError(f"min_score must be from 0 to 1, not {self.min_score}")
        if self.size is not None and not MIN_SIZE <= self.size <= MAX_SIZE:
            raise SpotError(f"size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {self.size}")
        if self.characters is not None:
            if not self.characters:
                raise SpotError("characters must not be empty")
            object.__setattr__(self, "characters", "".join(sorted(set(_normalized(self.characters)))))
        if isinstance(self.lexicon, str):
            raise SpotError("lexicon takes a list of words, not one string")
        if self.lexicon is not None:
            words = tuple(sorted({word for entry in self.lexicon for word in _normalized(entry).split()}))
            if not 0 < len(words) <= MAX_LEXICON:
                raise SpotError(f"a lexicon must hold from 1 to {MAX_LEXICON:,} words, not {len(words):,}")
            object.__setattr__(self, "lexicon", words)

    @classmethod
    def of(cls, config: _Model, values: OptionValues) -> "Options":
        return cls(min_score=config.min_score).changed(config, values)

    def changed(self, config: _Model, values: OptionValues) -> "Options":
        """These options for that model, but for the values that are not None."""
        stated: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
        options = replace(self, **stated) if stated else self
        if options.characters and not set(options.characters) & config.readable:
            raise SpotError(f"characters: the model reads none of {options.characters!r}")
        return options

    def keeps(self, word: Word) -> bool:
        return word.score >= (self.min_score or 0)

    def restricted(self, probabilities: np.ndarray, charset: str) -> np.ndarray:
        """(..., classes), where a forbidden character's share goes to an allowed look-alike, or is lost."""
        return probabilities if self.characters is None else restricted(probabilities, charset, self.characters)

    @property
    def wishes(self) -> Callable[[str], bool] | None:
        """Whether the user expects a word, if they have said. It settles the script of letters that look alike."""
        if self.lexicon is not None:
            return lambda text: text.casefold() in self._by_folded
        return None if self.characters is None else set(self.characters).issuperset

    def corrected(self, words: list[Word]) -> list[Word]:
        """Strips forbidden punctuation, then takes each word to the nearest in the lexicon, if one is near."""
        unread = [word for word in words if not word.text]
        words = [word for word in words if word.text]
        if self.characters is not None:
            words = [replace(word, text="".join(filter(self.characters.__contains__, word.text))) for word in words]
        if self.lexicon is not None:
            words = [listed for word in words for listed in self._listed(word)]
        return [word for word in words if word.text] + unread

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {word.casefold(): word for word in self.lexicon or ()}

    def _listed(self, word: Word) -> list[Word]:
        """A run without spaces that is not one entry gives the entries in it, longest first."""
        if (nearest := self._nearest(word.text)) or not UNSPACED.search(word.text):
            return [replace(word, text=nearest)]
        [outline], length = outlines.from_polygons([np.array(word.polygon)]), len(word.text)
        found, start = [], 0
        while start < length:
            ends = range(min(length, start + _LONGEST_IN_A_RUN), start, -1)
            end = next((end for end in ends if word.text[start:end].casefold() in self._by_folded), None)
            if end:
                place = outlines.corners(outlines.part(outline, start / length, end / length, 0, 1)[None])[0]
                found.append(Word.at(self._by_folded[word.text[start:end].casefold()], word.score, place))
            start = end or start + 1
        return found

    def _nearest(self, text: str) -> str:
        from rapidfuzz import process
        from rapidfuzz.distance import Levenshtein

        folded, listed = text.casefold(), self._by_folded
        if folded in listed:
            return listed[folded]
        near = process.extractOne(folded, listed.keys(), scorer=Levenshtein.distance, score_cutoff=len(text) // 3)
        return listed[near[0]] if near else ""


class Declaration(NamedTuple):
    """A `kind` of `list` is a list of words."""

    name: str
    kind: type
    help: str


DECLARATIONS = tuple(Declaration(option.name, **option.metadata) for option in fields(Options))


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFC", text)
