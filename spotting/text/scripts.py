"""The characters that the shipped readers know, and the script that a character belongs to."""

import re
import string
import unicodedata
from collections.abc import Iterable
from functools import cache

PRINTABLE_ASCII = "".join(map(chr, range(32, 127)))

# Classes that stand for what a reader sees but does not spell. They never reach a result.
UNREAD_MARK = "\ufffd"  # a run of letters of a script that no reader knows
CJK_MARK = "\u3013"  # a run for the reader of Chinese, Japanese and Korean
STACKED_MARK = "\u21e9"  # one upright character of a column
MARKS = UNREAD_MARK + CJK_MARK + STACKED_MARK

_VIETNAMESE_TONES = ("", "\u0300", "\u0301", "\u0303", "\u0309", "\u0323")
_VIETNAMESE = "".join(
    unicodedata.normalize("NFC", vowel + tone) for vowel in "aăâeêioôơuưy" for tone in _VIETNAMESE_TONES
)
_EUROPEAN = "àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿāăąćĉċčďđēėęěĝğġģĥħīįĵķĺļľłńņňŋōőœŕřśŝşšţťŧūŭůűųŵŷźżžșțẁẃẅ"
_CYRILLIC = "абвгдеёжзийклмнопрстуфхцчшщъыьэюяґєіїђјљњћџѝўѓќѕ"
_GREEK = "αβγδεζηθικλμνξοπρστυφχψωάέήίόύώϊϋ"
SIGNS = "€£¥¢₽₴₺₹₩₫₪°±×÷§№©®™µ½¼¾²³«»„“”‘’–—…•·¿¡ºª"


def _both_cases(letters: str) -> str:
    return letters + letters.upper()


LETTERS = {
    "latin": string.ascii_letters + _both_cases(_EUROPEAN + _VIETNAMESE) + "ßıİ",
    "cyrillic": _both_cases(_CYRILLIC),
    "greek": _both_cases(_GREEK) + "ςΐΰ",
}

_HAN_AND_KANA = "\u3001-\u3012\u3014-\u30ff\u3400-\u9fff\uf900-\ufaff"
_FULL_WIDTH = "\uff01-\uff60"
UNSPACED = re.compile(f"[{_HAN_AND_KANA}{_FULL_WIDTH}]")
"""Matches a character of a script that is written without spaces."""
CJK = re.compile(f"[{_HAN_AND_KANA}\uac00-\ud7a3]")
_CJK_SIGNS = "、。々〇〈〉《》「」『』【】〔〕・ー〜“”‘’—…·¥°×%℃※①②③④⑤⑥⑦⑧⑨⑩"


def unique(characters: Iterable[str]) -> str:
    return "".join(dict.fromkeys(characters))


def _decoded(encoding: str, first: int, last: int) -> str:
    """The characters that have these two-byte codes in a national standard."""
    found = (code.to_bytes(2).decode(encoding, "ignore") for code in range(first, last + 1) if code & 0xFF >= 0x40)
    return "".join(character for character in found if CJK.fullmatch(character))


@cache
def cjk_characters() -> dict[str, str]:
    """Ordinary print: GB 2312, Big5's common level, JIS X 0208's first level with kana, and KS X 1001's syllables."""
    return {
        "simplified": _decoded("gb2312", 0xB0A1, 0xF7FE),
        "traditional": _decoded("big5", 0xA440, 0xC67E),
        "japanese": _decoded("euc_jp", 0xA4A1, 0xA5F6) + _decoded("euc_jp", 0xB0A1, 0xCFD3),
        "korean": _decoded("euc_kr", 0xB0A1, 0xC8FE),
    }


def cjk_charset() -> str:
    return unique(PRINTABLE_ASCII + UNREAD_MARK + _CJK_SIGNS + "".join(cjk_characters().values()))


def needs_shaping(text: str) -> bool:
    """Whether letters join, reorder or stack, as from Hebrew to Khmer, so that they cannot be drawn one by one."""
    return any("\u0590" <= character <= "\u109f" or "\u1780" <= character <= "\u17ff" for character in text)


def spaced(words: Iterable[str]) -> str:
    """Words joined into a line. No space goes between Chinese or Japanese characters."""
    line = ""
    for word in words:
        is_tight = not line or (UNSPACED.match(line[-1]) and UNSPACED.match(word))
        line += word if is_tight else f" {word}"
    return line
