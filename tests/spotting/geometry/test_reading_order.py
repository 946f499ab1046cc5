import random
import re

import numpy as np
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


def page(*blocks: tuple[int, int, str], angle: float = 0) -> list[Word]:
    """Blocks of text at (x, y), in letters 10 wide on lines 26 apart."""
    words = []
    for left, top, text in blocks:
        for row, line in enumerate(text.splitlines()):
            for found in re.finditer(r"\S+", line):
                box = RotatedBox(left + 5 * sum(found.span()), top + 26 * row, 10 * len(found[0]), 20, 0)
                words.append(Word.at(found[0], 1, transform(box.corners(), rotation(angle))))
    return random.Random(0).sample(words, len(words))


def read(words: list[Word]) -> str:
    return " ".join(word.text for line in into_lines(words) for word in line)


LEFT, RIGHT = "rain fell on the old\nroof all night and we\nslept", "in the morning it was\ndry again so we went\nout"


@given(st.floats(-180, 180), st.sampled_from([240, 300, 500]), st.sampled_from([0, 11]))
def test_columns_of_prose_are_read_in_turn_between_a_title_and_a_footer(angle, right, drop):
    title, footer = "a title " * 12, "and a last line " * 6
    blocks = [(0, 0, title), (0, 50, LEFT), (right, 50 + drop, RIGHT), (0, 170, footer)]
    assert read(page(*blocks, angle=angle)).split() == f"{title} {LEFT} {RIGHT} {footer}".split()


@given(st.floats(-180, 180))
def test_a_table_is_read_by_rows(angle):
    table = (
        "Large brown eggs dozen     2     4.10\n"
        "Whole milk one litre       1     0.95\n"
        "Sliced white bread loaf    3    12.00"
    )
    assert read(page((0, 0, table), angle=angle)).split() == table.split()


@pytest.mark.parametrize("angle", [90, -90])
def test_a_sideways_phrase_comes_whole_after_the_page(angle):
    margin = page((-60 if angle > 0 else -20, 400 * np.sign(angle), "not for resale, says this"), angle=angle)
    assert read(page((0, 0, LEFT)) + margin).split() == f"{LEFT} not for resale, says this".split()


def test_vertical_columns_go_from_right_to_left():
    columns = [
        Word.at(text, 1, RotatedBox(x, 100, 200, 20, -90).corners()) for text, x in (("三", 0), ("一", 60), ("二", 30))
    ]
    assert read(columns) == "一 二 三"
