"""How common a word is, or a pair of Chinese, Japanese or Korean characters.

The table is sorted 32-bit numbers: a hash of each key, and in the last four bits the power of two of its rank.
"""

import math
import zlib
from bisect import bisect_left
from functools import cache
from pathlib import Path

import numpy as np

from spotting.text.scripts import LETTERS
from spotting.text.shapes import SAME_SHAPE

SHORTEST = 3  # letters; nearly all shorter strings are words somewhere
_LETTERS = frozenset("".join(LETTERS.values()))
_SHAPES = str.maketrans(SAME_SHAPE)
_TABLE = Path(__file__).with_name("vocabulary.npy")
_RANK_BITS = 0b1111
_COMMONEST = 16  # the rank that the first power stands for
_PUNCTUATION = "\"'()[]*,.:;!?«»„“”‘’¿¡…"


def key_of(text: str) -> str:
    """For a word's shapes, whatever its case and the punctuation around it."""
    return text.translate(_SHAPES).strip(_PUNCTUATION).lower()


def is_strange(text: str) -> bool:
    """Whether it is no known word, though it is long enough to tell and in an alphabet that the table has."""
    return _LETTERS.issuperset(text) and len(text) >= SHORTEST and math.isinf(rank_of(key_of(text)))


def rank_of(key: str) -> float:
    """About its place among its language's words, commonest first. That of an unknown one is infinite."""
    table, wanted = _table(), _hash(key)
    entry = table[min(bisect_left(table, wanted), len(table) - 1)]
    return _COMMONEST << (entry & _RANK_BITS) if entry & ~_RANK_BITS == wanted else math.inf


def save(ranks: dict[str, float]) -> None:
    powers = np.log2(np.array(list(ranks.values())) / _COMMONEST).round().clip(0, _RANK_BITS).astype(np.uint32)
    np.save(_TABLE, np.sort(np.array(list(map(_hash, ranks)), np.uint32) | powers))


def _hash(key: str) -> int:
    return zlib.crc32(key.encode()) & ~_RANK_BITS


@cache
def _table() -> memoryview:
    return np.load(_TABLE).data
