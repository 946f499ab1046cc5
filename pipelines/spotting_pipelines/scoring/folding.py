"""Text without its case, accents and width, to compare by."""

import bisect
from itertools import accumulate

import polars as pl

# The marks of Latin, Greek and Cyrillic. Those of kana and of Indic scripts make another letter, and stay.
_ACCENT = r"[\u0300-\u036f]"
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
    letters = pl.Series([text]).str.extract_all(r"(?s).[\p{M}ﾞﾟ\u1160-\u11ff]*")[0]  # each with what joins it
    ends = list(accumulate(folded(letters).str.len_chars()))
    pieces = letters.to_list()
    return [
        "".join(pieces[bisect.bisect_right(ends, start) : bisect.bisect_left(ends, end) + 1]) for start, end in spans
    ]
