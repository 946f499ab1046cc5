"""Finds images by their text, in a results folder."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from spotting.errors import SpotError
from spotting.io.tables import RESULT_SCHEMA, Row, open_table, with_unread
from spotting.io.threads import mapped_ahead
from spotting_pipelines.scoring import result_files
from spotting_pipelines.scoring.folding import folded, unfolded

MAX_QUERY = 1000
_PUNCTUATION = "!?.:,;*\"'()[]、。「」"
_GAP = f"[{pl.escape_regex(_PUNCTUATION)}]*"
_LETTER = r"0-9\p{Latin}\p{Cyrillic}\p{Greek}"  # of the scripts whose words must match whole
# Chinese and Japanese put no space between words, nor Korean before a particle.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"
_TOKEN = rf"[{_UNSPACED}]+|[^\s{_UNSPACED}]+"
_ONE_EDIT_FROM, _LONGEST_FUZZY_RUN = 4, 24  # characters
_OPEN, _CLOSE = "\x02", "\x03"  # around a match; no model reads them


@dataclass(frozen=True)
class Query:
    """`exact` and `fuzzy` take whole words, in a row, whatever punctuation is around them.

    Without `match_case`, case, accents and width make no difference.
    """

    text: str
    kind: Literal["exact", "fuzzy", "regex"] = "exact"
    match_case: bool = False

    def __post_init__(self) -> None:
        if not self.text.strip() or len(self.text) > MAX_QUERY:
            raise SpotError(f"a query must have from 1 to {MAX_QUERY} characters")
        try:
            self.matches(pl.Series([""]))
        except pl.exceptions.PolarsError as error:
            reason = next((line for line in str(error).splitlines() if line.startswith("error: ")), "it is too large")
            raise SpotError(
                f"{self.text}: not a usable regular expression ({reason.removeprefix('error: ')})"
            ) from error

    def _prepared(self, texts: pl.Series) -> pl.Series:
        return texts.str.normalize("NFC") if self.match_case else folded(texts)

    @cached_property
    def _tokens(self) -> list[str]:
        """Its words, and its runs of a script without spaces."""
        if not (tokens := self._prepared(pl.Series([self.text])).str.extract_all(_TOKEN)[0].to_list()):
            raise SpotError("the query has nothing but accents; add --match-case")
        return tokens

    def matches(self, texts: pl.Series) -> dict[int, list[str]]:
        """For the place of each text that matches, its parts that do."""
        prepared = self._prepared(texts)
        if self.kind != "regex":
            return _found(texts, prepared, self._words_pattern(prepared), self.match_case)
        # An expression cannot be folded, so it is tried on the text both ways.
        pattern = f"(?m{'' if self.match_case else 'i'})(?<hit>{self.text})"
        pl.Series([""]).str.contains(self.text)  # on its own, it cannot close our group
        return _found(texts, prepared, pattern, self.match_case) | _found(texts, texts, pattern, True)

    def _words_pattern(self, texts: pl.Series) -> str:
        """A fuzzy one lists the words of `texts` that are near the query's."""
        tokens, known = pl.Series(self._tokens), []
        is_unspaced = tokens.str.contains(f"^[{_UNSPACED}]").to_list()
        if self.kind == "fuzzy" and not all(is_unspaced):
            words = texts.str.replace_all(rf"[\n{_UNSPACED}]+", " ").str.split(" ").explode(empty_as_null=False)
            known = words.unique().str.strip_chars(_PUNCTUATION).to_list()
        pattern = ""
        for at, token in enumerate(self._tokens):
            if at:
                space = r"\s*" if is_unspaced[at - 1] or is_unspaced[at] else r"\s+"
                pattern += _GAP + space + _GAP
            choices = _run_choices(token, self.kind == "fuzzy") if is_unspaced[at] else _word_choices(token, known)
            pattern += f"(?:{'|'.join(choices)})"
        before = "" if is_unspaced[0] else f"(?<before>^|[^{_LETTER}])"
        after = "" if is_unspaced[-1] else f"(?<after>$|[^{_LETTER}])"
        return f"(?m){before}(?<hit>{pattern}){after}"


def _word_choices(word: str, known: list[str]) -> list[str]:
    """One edit is allowed from four characters, and two from eight."""
    edits = min(len(word) // _ONE_EDIT_FROM, 2)
    near = process.extract(word, known, scorer=Levenshtein.distance, score_cutoff=edits, limit=None)
    return [pl.escape_regex(choice) for choice in (word, *(match for match, _, _ in near))]


def _run_choices(run: str, is_fuzzy: bool) -> list[str]:
    """A line may break, or the detector see a gap, between any two of its characters."""
    choices = [list(run)]
    if is_fuzzy and _ONE_EDIT_FROM <= len(run) <= _LONGEST_FUZZY_RUN:
        choices += [[*run[:at], r"\S?", *run[at + 1 :]] for at in range(len(run))]
        choices += [[*run[:at], r"\S", *run[at:]] for at in range(1, len(run))]
    return [r"\s*".join(characters) for characters in choices]


def _found(texts: pl.Series, searched: pl.Series, pattern: str, is_unfolded: bool) -> dict[int, list[str]]:
    """`searched` is `texts` as the pattern takes them, and the matches are given as `texts` has them."""
    places = (searched.str.contains(pattern) & (searched != "")).arg_true()
    marked = searched.gather(places).str.replace_all(pattern, f"${{before}}{_OPEN}${{hit}}{_CLOSE}${{after}}")
    found = {}
    for place, text, marks in zip(places, texts.gather(places), marked, strict=True):
        hits = list(re.finditer(f"{_OPEN}([^{_CLOSE}]*){_CLOSE}", marks))
        # Each earlier match has put two marks before this one.
        spans = [(hit.start() - 2 * at, hit.end() - 2 * at - 2) for at, hit in enumerate(hits)]
        parts = [hit[1] for hit in hits] if is_unfolded else unfolded(text, spans)
        found[place] = [part.strip() for part in parts if part.strip()]
    return found


def search(out: str, query: Query, *, with_words: bool = False) -> Iterator[Row]:
    """Each matching image's `path`, `text` and `matches`; with `with_words`, its whole result row."""

    def hits_in(table: str) -> list[Row]:
        with open_table(table, RESULT_SCHEMA) as file:
            texts = pl.Series(file.read(["text"], use_threads=False)["text"]).fill_null("")
            if not (matches := query.matches(texts)):
                return []
            rows = file.read(None if with_words else ["path", "text"], use_threads=False)
        places = sorted(matches)
        hits = (with_unread(rows) if with_words else rows).take(places).to_pylist()
        return [hit | {"matches": matches[place]} for place, hit in zip(places, hits, strict=True)]

    for hits in mapped_ahead(hits_in, result_files.listed(out), 4):
        yield from hits


def matching_words(hit: Row) -> list[Row]:
    """The words of a hit that its matches touch. `text` has the words in order."""
    spans = [found.span() for match in set(hit["matches"]) for found in re.finditer(re.escape(match), hit["text"])]
    words, end = [], 0
    for word in hit["words"]:
        if (start := hit["text"].find(word["text"], end)) >= 0:
            end = start + len(word["text"])
            if any(first < end and start < last for first, last in spans):
                words.append(word)
    return words
