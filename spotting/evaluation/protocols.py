"""The rules that differ between published figures."""

import re
from dataclasses import dataclass, replace

from spotting.data.labels import Label

_SPECIAL = "!?.:,*\"()·[]/'"
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, as ranges for a regular expression
_NEEDLESS_SPACE = re.compile(rf"\s+(?=[{UNSPACED}])|(?<=[{UNSPACED}])\s+")
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_DICTIONARY_WORD = re.compile("[-a-zA-Z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01bf\u01c4-\u027f\u0386\u0388-\u03ff]{3,}")


@dataclass(frozen=True, slots=True)
class Protocol:
    name: str
    overlap: float
    """A match needs more IoU than this, and a word with more of its area in an ignored region is dropped."""
    trims_readings: bool
    """Whether a reading's own special character at either end is forgiven."""

    def __str__(self) -> str:
        ends = "forgiven" if self.trims_readings else "counted"
        return f"{self.name} (IoU > {self.overlap}, case ignored, extra punctuation at a word's ends {ends})"

    def same_text(self, truth: str, reading: str) -> bool:
        """The reading may always lack one special character at either end of the truth."""
        truth, reading = _comparable(truth), _comparable(reading)
        readings = _trimmings(reading) if self.trims_readings else {reading}
        return bool(readings & _trimmings(truth))


def _comparable(text: str) -> str:
    """In upper case and half width, with no spaces beside characters of scripts that are written without them."""
    return _NEEDLESS_SPACE.sub("", text.translate(_HALF_WIDTH).upper())


def _trimmings(text: str) -> set[str]:
    starts = (0, 1) if text[:1] in _SPECIAL else (0,)
    ends = (None, -1) if text[-1:] in _SPECIAL else (None,)
    return {text[start:end] for start in starts for end in ends} - {""}


STANDARD = Protocol("standard", 0.5, trims_readings=True)
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        STANDARD,
        Protocol("strict", 0.5, trims_readings=False),
        Protocol("mango", 0.1, trims_readings=False),
    )
}


def for_word_spotting(label: Label) -> Label:
    """Word spotting cares only for dictionary words of three letters or more."""
    text = re.sub("'[sS]$", "", label.text).strip("-")
    text = text.translate(dict.fromkeys(map(ord, _SPECIAL), " ")).strip()
    return replace(label, text=text, ignore=label.ignore or not _DICTIONARY_WORD.fullmatch(text))
