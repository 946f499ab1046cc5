import pytest

from spotting import RotatedBox
from spotting.data.labels import Label
from spotting.evaluation.metrics import Tally, tally
from spotting.evaluation.protocols import PROTOCOLS


def box(x, width=100):
    return RotatedBox(x, 0, width, 20, 0).corners()


def word(text, x, width=100):
    return {"text": text, "polygon": box(x, width).tolist()}


def test_counts_worked_by_hand():
    labels = [Label("one", box(0)), Label("two", box(200)), Label("three", box(400)), Label("###", box(600), True)]
    words = [word("ONE", 5), word("one", 0), word("tvo", 200), word("in ignored", 610, 40), word("false", 900)]
    counts = tally(labels, words)
    assert counts == Tally(images=1, truths=3, predictions=4, found=2, read=1)
    assert counts.scores()["end_to_end"] == {"precision": 25.0, "recall": 33.33, "hmean": 28.57}


def test_an_overlap_of_exactly_half_is_no_match():
    assert tally([Label("a", box(0))], [word("a", 0, 50)]).found == 0
    assert tally([Label("a", box(0))], [word("a", 0, 51)]).found == 1


def test_nothing_on_either_side():
    assert tally([], [word("a", 0)]) + tally([Label("a", box(0))], []) + tally([], []) == Tally(3, 1, 1, 0, 0)


@pytest.mark.parametrize(
    ("truth", "reading", "is_same"),
    [("(Exit)", "exit", True), ("Exit!", "EXIT!", True), ("Exit", "Exit!", False), ("Exit!!", "Exit", False)],
)
def test_one_special_character_may_be_missing_at_each_end(truth, reading, is_same):
    assert PROTOCOLS["strict"].same_text(truth, reading) == is_same
