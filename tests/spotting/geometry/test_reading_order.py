import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spotting import RotatedBox, Word
from spotting.geometry.boxes import rotation, transform
from spotting.geometry.reading_order import into_lines

PLACES = {"one": (0, 0), "two": (70, 1), "far": (400, -2), "three": (0, 30), "four": (70, 29), "five": (140, 30)}


@given(st.floats(-180, 180), st.randoms())
def test_lines_are_the_same_at_any_angle(angle, shuffler: random.Random):
    words = [
        Word.at(text, 1, transform(RotatedBox(x, y, 60, 20, 0).corners(), rotation(angle)))
        for text, (x, y) in PLACES.items()
    ]
    shuffler.shuffle(words)
    lines = [[word.text for word in line] for line in into_lines(words)]
    assert lines == [["one", "two"], ["far"], ["three", "four", "five"]]


@pytest.mark.parametrize("count", [0, 1, 24])
def test_a_ring_of_words_loses_none(count):
    top = RotatedBox(0, -300, 60, 20, 0).corners()
    words = [Word.at(str(index), 1, transform(top, rotation(-15 * index))) for index in range(count)]
    assert [len(line) for line in into_lines(words)] == ([count] if count else [])
