"""One score for any kind of label, and whether two models' scores tell them apart."""

from dataclasses import dataclass
from typing import Literal

from spotting.data.labels import Label
from spotting.evaluation.metrics import Tally
from spotting.evaluation.protocols import STANDARD
from spotting.evaluation.summary import Judged
from spotting.evaluation.text_metrics import Matches
from spotting.io.tables import Row
from spotting.text.scripts import UNSPACED

FEWEST_WORDS = 50
_LONGEST_UNSPACED_WORD = 4  # characters


def is_line(text: str) -> bool:
    return " " in text.strip() or len(UNSPACED.findall(text)) > _LONGEST_UNSPACED_WORD


def matches(labels: list[Label], words: list[Row], source: str, is_one_string: bool = False) -> Matches:
    """One image's words that are right end to end. Labels that do not outline words are compared by their tokens.

    An image is one whole string where that is all that its label or the model gives.
    """
    judged = Judged.of("", source, labels, words, STANDARD)
    if judged.string_is_right is not None and (is_one_string or judged.passage):
        return Matches(int(judged.string_is_right), 1, 1)
    if judged.passage or is_one_string or any(is_line(label.text) for label in labels if not label.ignore):
        return judged.text.tokens
    counts = Tally.of(judged.verdicts)
    return Matches(counts.read, counts.predictions, counts.truths)


def hmean(counts: Matches) -> float:
    return counts.scores()["hmean"]


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two models' scores on the same words."""

    before: float
    after: float
    words: int

    @property
    def verdict(self) -> Literal["no evidence", "worse", "no worse"]:
        if self.words < FEWEST_WORDS or self.before == self.after == 0:
            return "no evidence"
        return "worse" if self.after < self.before else "no worse"

    def __str__(self) -> str:
        figures = f"{self.after:.1f} against {self.before:.1f} on {self.words:,} words"
        if self.words < FEWEST_WORDS:
            return f"{figures}, and it takes {FEWEST_WORDS} to tell" if self.words else "no words to compare on"
        return figures
