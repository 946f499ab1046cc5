"""One class for each shape: a reader cannot tell Cyrillic Р from Latin P, so it is not asked to.

`to_shapes` turns a label into classes. `spotting.text.settling` turns what was read back into one script.
"""

import re
import unicodedata
from functools import lru_cache

from spotting.text import scripts
from spotting.text.scripts import CJK_MARK, UNREAD_MARK

# Each script's letters, and the class that has the same shape.
SHARED_SHAPES = {
    "cyrillic": dict(zip("АВЕЅІЈКМНОРСТХЁЇаеѕіјорсухёї", "ABESIJKMHOPCTXËÏaesijopcyxëï", strict=True)),
    "greek": dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧΪΫΓΠΦοόνκ", "ABEZHIKMNOPTYXÏŸГПФoóvк", strict=True)),
}
FULL_WIDTH = {chr(code + 0xFEE0): chr(code) for code in range(33, 127)}
SAME_SHAPE = SHARED_SHAPES["cyrillic"] | SHARED_SHAPES["greek"] | FULL_WIDTH | {"Ð": "Đ", "µ": "μ", "￥": "¥"}
_RUNS_OF_MARKS = re.compile(f"([{UNREAD_MARK}{CJK_MARK}])\\1+")


def alphabets_charset() -> str:
    """A class for each shape of the Latin, Cyrillic and Greek scripts, and the marks."""
    characters = scripts.PRINTABLE_ASCII + scripts.MARKS + "".join(scripts.LETTERS.values()) + scripts.SIGNS
    return scripts.unique(SAME_SHAPE.get(character, character) for character in characters)


def reads_shapes(charset: str) -> bool:
    """A charset without marks has a class for each character, and nothing is folded into it."""
    return UNREAD_MARK in charset


@lru_cache(maxsize=8)
def readable(charset: str) -> frozenset[str]:
    """The characters that a reader with these classes can give."""
    classes = frozenset(charset)
    if not reads_shapes(charset):
        return classes
    return classes - set(scripts.MARKS) | {twin for twin, shape in SAME_SHAPE.items() if shape in classes}


def to_shapes(text: str, charset: str) -> str:
    """What a reader should give for this text. A sign that it lacks stays, and makes the text unfit to learn."""
    if not reads_shapes(charset):
        return text
    classes = _as_set(charset)
    return _RUNS_OF_MARKS.sub(r"\1", "".join(_shape(character, classes) for character in text))


@lru_cache(maxsize=8)
def _as_set(charset: str) -> frozenset[str]:
    return frozenset(charset)


def _shape(character: str, classes: frozenset[str]) -> str:
    if character in classes:
        return character
    if SAME_SHAPE.get(character) in classes:
        return SAME_SHAPE[character]
    if CJK_MARK in classes and scripts.CJK.match(character):
        return CJK_MARK
    return UNREAD_MARK if unicodedata.category(character) in ("Lo", "Ll", "Lu", "Lm", "Mn", "Mc", "Nd") else character
