"""Finds images by their text, in a results folder."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.tables import RESULT_SCHEMA, Row, open_table
from spotting.io.threads import mapped_ahead

MAX_QUERY = 1000
_PUNCTUATION = "!?.:,;*\"'()[]"


@dataclass(frozen=True, slots=True)
class Query:
    """`exact` and `fuzzy` take whole words, in a row, whatever punctuation is around them."""

    text: str
    kind: Literal["exact", "fuzzy", "regex"] = "exact"
    match_case: bool = False

    def __post_init__(self) -> None:
        if not self.text.strip() or len(self.text) > MAX_QUERY:
            raise SpotError(f"a query must have from 1 to {MAX_QUERY} characters")
        try:
            pl.Series([""]).str.contains(self.pattern(pl.Series([""])))
        except pl.exceptions.PolarsError as error:
            reason = next((line for line in str(error).splitlines() if line.startswith("error: ")), "it is too large")
            raise SpotError(
                f"{self.text}: not a usable regular expression ({reason.removeprefix('error: ')})"
            ) from error

    def pattern(self, texts: pl.Series) -> str:
        """A regular expression. A fuzzy one lists the words of `texts` that are near the query's."""
        flags = "(?m)" if self.match_case else "(?mi)"
        if self.kind == "regex":
            return flags + self.text
        words = [[word] for word in unicodedata.normalize("NFC", self.text).split()]
        if self.kind == "fuzzy":
            folded = texts if self.match_case else texts.str.to_lowercase()
            split = folded.str.replace_all("\n", " ", literal=True).str.split(" ").explode(empty_as_null=False)
            known = split.unique().str.strip_chars(_PUNCTUATION).to_list()
            words = [[word, *_near(word if self.match_case else word.lower(), known)] for [word] in words]
        choices = ("|".join(map(pl.escape_regex, alike)) for alike in words)
        gap = f"[{pl.escape_regex(_PUNCTUATION)}]*"
        # Letters of scripts that use no spaces do not count as part of the same word.
        edge = r"[^0-9\p{Latin}\p{Cyrillic}\p{Greek}]"
        return rf"{flags}(?:^|{edge})" + rf"{gap}\s+{gap}".join(f"(?:{one})" for one in choices) + f"(?:$|{edge})"


def _near(word: str, known: list[str]) -> list[str]:
    """One edit is allowed from four characters, and two from eight."""
    edits = min(len(word) // 4, 2)
    return [
        match
        for match, _, _ in process.extract(word, known, scorer=Levenshtein.distance, score_cutoff=edits, limit=None)
    ]


def search(out: str, query: Query, *, with_words: bool = False) -> Iterator[Row]:
    """Each matching image's `path`, `text` and `matches`; with `with_words`, its whole result row."""
    if not (
        tables := [out] if files.extension(out) == "parquet" and files.describe(out).size else files.list_tables(out)
    ):
        raise SpotError(f"{out}: holds no results; make them with `spot score`")

    def hits_in(table: str) -> list[Row]:
        with open_table(table, RESULT_SCHEMA) as file:
            texts = pl.Series(file.read(["text"], use_threads=False)["text"]).fill_null("")
            is_hit = texts.str.contains(pattern := query.pattern(texts)) & (texts != "")
            if not is_hit.any():
                return []
            rows = file.read(None if with_words else ["path", "text"], use_threads=False)
        found = texts.filter(is_hit).str.extract_all(pattern).list.eval(pl.element().str.strip_chars())
        hits = zip(rows.filter(is_hit.to_arrow()).to_pylist(), found.to_list(), strict=True)
        return [row | {"matches": matches} for row, matches in hits]

    for hits in mapped_ahead(hits_in, tables, 4):
        yield from hits


def matching_words(hit: Row) -> list[Row]:
    """The words of a hit that its matches touch. `text` is the words in order, each followed by one separator."""
    spans = [found.span() for match in set(hit["matches"]) for found in re.finditer(re.escape(match), hit["text"])]
    words, start = [], 0
    for word in hit["words"]:
        end = start + len(word["text"])
        if any(first < end and start < last for first, last in spans):
            words.append(word)
        start = end + 1
    return words
