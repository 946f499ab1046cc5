"""Text without its case, accents and width, to compare by."""

import bisect
import re
import unicodedata
from functools import lru_cache
from itertools import accumulate

import polars as pl

# The marks of Latin, Greek and Cyrillic. Those of kana and of Indic scripts make another letter, and stay.
_ACCENT = r"[\u0300-\u036f]"
_JOINS = re.compile("[ﾞﾟ\u1160-\u11ff]")  # half-width voicing, and the vowels and finals of Hangul
_UNDECOMPOSED = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ł": "l", "ı": "i", "ς": "σ", "’": "'"}


def folded(texts: pl.Series) -> pl.Series:
    lower = texts.str.to_lowercase()
    is_plain = lower.str.len_bytes() == lower.str.len_chars()
    if is_plain.all():
        return lower
    places = (~is_plain).arg_true()
    bare = texts.gather(places).str.normalize("NFKD").str.to_lowercase().str.replace_all(_ACCENT, "")
    return lower.scatter(places, bare.str.replace_many(_UNDECOMPOSED).str.normalize("NFC"))


def unfolded(text: str, spans: list[tuple[int, int]]) -> list[str]:
    """The parts of `text` behind spans of its folded form."""
    if text.isascii():
        return [text[start:end] for start, end in spans]
    letters: list[str] = []  # each with what joins it
    for character in text:
        if letters and (unicodedata.category(character).startswith("M") or _JOINS.match(character)):
            letters[-1] += character
        else:
            letters.append(character)
    ends = list(accumulate(map(_folded_length, letters)))
    return [
        "".join(letters[bisect.bisect_right(ends, start) : bisect.bisect_left(ends, end) + 1]) for start, end in spans
    ]


@lru_cache(maxsize=50_000)
def _folded_length(letter: str) -> int:
    return len(folded(pl.Series([letter]))[0])
