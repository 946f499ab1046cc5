"""The rules that differ between published figures."""

import re
from dataclasses import dataclass, replace

from spotting.data.labels import Label

_SPECIAL = "!?.:,*\"()·[]/'"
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
        readings = _trimmings(reading.upper()) if self.trims_readings else {reading.upper()}
        return bool(readings & _trimmings(truth.upper()))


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
    text = re.sub("'[sS]$", "", label.text).strip("-").translate(dict.fromkeys(map(ord, _SPECIAL), " ")).strip()
    return replace(label, text=text, ignore=label.ignore or not _DICTIONARY_WORD.fullmatch(text))
