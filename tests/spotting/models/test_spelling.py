"""What the vocabulary may change in a reading, and what it may not."""

import math

import numpy as np
import pytest

from spotting.models import ctc, scores
from spotting.models.glass_fast import addresses, columns, plates, priors
from spotting.text import scripts, vocabulary
from spotting.text.shapes import alphabets_charset

ALPHABETS, CJK = alphabets_charset(), scripts.cjk_charset()


def read(*slots: str | dict[str, float], charset: str = ALPHABETS) -> ctc.Reading:
    """Each slot is sure characters, or the chances at one step. A blank follows each step."""
    steps = [step for slot in slots for step in ([slot] if isinstance(slot, dict) else [{one: 1} for one in slot])]
    probabilities = np.zeros((1, 2 * len(steps), len(charset) + 1), np.float32)
    probabilities[0, 1::2, 0] = 1
    for at, step in enumerate(steps):
        for character, chance in step.items():
            probabilities[0, 2 * at, ctc.classes_of(charset)[character] if character else 0] = chance
    return priors.decode(probabilities, charset, np.zeros(1), np.zeros(probabilities.shape[:2], bool))[0]


@pytest.mark.parametrize(
    ("slots", "text"),
    [
        (("c", {"c": 0.6, "o": 0.4}, "ffee"), "coffee"),
        (("(STAT", {"T": 0.6, "I": 0.4}, "ON),"), "(STATION),"),
        (("dai", {"": 0.6, "l": 0.4}, "y"), "daily"),
        (("adjus", {" ": 0.9, "": 0.1}, "tments"), "adjustments"),
        (("26.", {" ": 0.9, "": 0.1}, "50"), "26.50"),
    ],
)
def test_doubt_goes_to_the_common_word(slots, text):
    assert read(*slots).text == text


@pytest.mark.parametrize(
    ("slots", "text"),
    [
        (("c", {"c": 0.98, "o": 0.02}, "ffee"), "ccffee"),
        (("48", {"1": 0.6, "7": 0.4}, "90"), "48190"),
        (("in", {" ": 0.9, "": 0.1}, "to"), "in to"),
        (("12,", {" ": 0.9, "": 0.1}, "2024"), "12, 2024"),
    ],
)
def test_what_is_sure_or_no_word_stays_as_it_was_read(slots, text):
    assert read(*slots).text == text


def test_a_confidence_stays_a_chance_and_rises_only_for_the_known_word():
    known, unknown = read("c", {"o": 0.6, "q": 0.4}, "ffee"), read("c", {"x": 0.6, "q": 0.4}, "ffee")
    assert 0.85 < known.confidence <= 1 and unknown.confidence == pytest.approx(0.6)
    rng = np.random.default_rng(0)
    for _ in range(100):
        slots = [dict(zip([*"eat ", ""], rng.dirichlet(np.full(5, 0.2)).tolist(), strict=True)) for _ in range(6)]
        assert all(token.text and 0 <= token.confidence <= 1.001 for token in read(*slots).tokens)


def test_a_character_suits_its_neighbours_and_its_language():
    assert read({"目": 0.6, "自": 0.4}, "然", charset=CJK).text == "自然"
    assert read("これは", {"歷": 0.6, "歴": 0.4}, charset=CJK).text == "これは歴"


@pytest.mark.parametrize("word", ["Hotel", "РЕСТОРАН", "ресторан", "ΚΑΙ", "người", "také", "Straße"])
def test_the_vocabulary_knows_each_alphabet_in_either_case(word):
    assert vocabulary.rank_of(vocabulary.key_of(word)) < 1e5 and not vocabulary.is_strange(word)


def test_random_letters_are_strange_and_other_scripts_are_not():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("bcdfghjkqxz"), 8)) for _ in range(1000)]
    assert sum(math.isfinite(vocabulary.rank_of(word)) for word in words) < 10
    assert vocabulary.is_strange("xqzkjb") and not any(map(vocabulary.is_strange, ["ภาษา", "B2X9", "xq"]))


def test_a_calibration_of_five_terms_takes_no_notice_of_the_vocabulary():
    known, strange = scores.calibrated(np.full(2, 0.7), ["hotel", "xqzkj"], (0.7, 1.1, -0.9, 0.1, -1.5))
    assert known == strange


@pytest.mark.parametrize(
    ("first", "second", "joins"),
    [
        ("https://www.", "example.com/a?b=1", True),
        ("www.shop.", "example.com", True),
        ("https://example.com/", "and", False),
        ("www.example.com", "www.example.org", False),
        ("www.example.com", "help@example.com", False),
        ("see", "example.com/help", False),
    ],
)
def test_only_the_pieces_of_one_address_are_joined(first, second, joins):
    assert addresses.goes_on(first, second) == joins


def test_a_plate_is_completed_only_by_a_reading_that_ends_with_its_serial():
    assert plates.may_be_cut_short("D03774") and not plates.may_be_cut_short("MARKET")
    assert plates.completes("皖AD03774", "D03774") and not plates.completes("皖AD03775", "D03774")


@pytest.mark.parametrize(
    ("row", "count", "text"),
    [("ユ1ザ1第1", 6, "ユーザー第1"), ("历历史", 2, "历史"), ("谢谢你", 3, "谢谢你"), ("中国人", 2, None)],
)
def test_a_column_has_as_many_characters_as_were_cut(row, count, text):
    column = columns.as_column(read(row, charset=CJK), count)
    assert (column and column.text) == text
