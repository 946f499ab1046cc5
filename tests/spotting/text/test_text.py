import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spotting.models.config import ModelConfig
from spotting.text import scripts
from spotting.text.look_alikes import restricted
from spotting.text.settling import settled
from spotting.text.shapes import to_shapes

CONFIG = ModelConfig(charset="<alphabets>", cjk_charset="<cjk>")


def round_trip(line: str, is_wanted=None) -> str:
    shapes = to_shapes(line, CONFIG.charset).split()
    return " ".join(settled(shapes, np.array([(50 * at, 0) for at in range(len(shapes))]), is_wanted))


def test_the_charsets_cover_ordinary_print():
    counts = {name: len(characters) for name, characters in scripts.cjk_characters().items()}
    assert counts == {"simplified": 6763, "traditional": 5401, "japanese": 2965 + 169, "korean": 2350}
    assert set("°±×§№©®™µ½²«»„“”–—…•¿¡€£₽ØŁİığșțőđỆựЁЇҐЂЏΏςÐ") <= CONFIG.readable
    assert CONFIG.readable.isdisjoint(scripts.MARKS)
    assert all(unicodedata.is_normalized("NFC", character) for character in CONFIG.readable)


@pytest.mark.parametrize(
    "line",
    [
        *("Open every day", "TAXI HOTEL MAX", "Příliš žluťoučký kůň", "Tiếng Việt có dấu", "5 µm €84.43"),
        *("Мы были у моря в мае", "Їжак і кіт", "КАССА", "РЕСТОРАН", "РЕСТОРАН RESTAURANT", "Новый iPhone и IT-отдел"),
        *("Το νερό είναι κρύο και καθαρό", "ΕΞΟΔΟΣ ΠΡΟΣ ΤΟ ΚΕΝΤΡΟ", "ΤΑΒΕΡΝΑ"),
    ],
)
def test_shapes_settle_back_into_the_same_text(line):
    assert round_trip(line) == line


@given(st.sampled_from(sorted(scripts.LETTERS)), st.data())
def test_no_word_mixes_scripts(script, data):
    word = data.draw(st.text(scripts.LETTERS[script], min_size=4, max_size=10))
    assert any(set(round_trip(word)) <= set(letters) for letters in scripts.LETTERS.values())


def test_what_the_user_expects_settles_a_word_that_could_be_either():
    assert round_trip("ХОР") == "XOP"
    assert round_trip("XOP", set(scripts.LETTERS["cyrillic"]).issuperset) == "ХОР"
    assert round_trip("РЕСТОРАН", str.isascii) == "PECTOPAH"


def test_other_scripts_become_marks_only_for_a_model_that_has_them():
    assert to_shapes("皖A12 שלום ★", CONFIG.charset) == f"{scripts.CJK_MARK}A12 {scripts.UNREAD_MARK} ★"
    assert to_shapes("Рим שלום", scripts.PRINTABLE_ASCII) == "Рим שלום"
    assert to_shapes("שלום", CONFIG.charset + "שלום") == "שלום"


def test_chinese_has_no_spaces_and_wide_punctuation():
    assert scripts.spaced(["你好", "世界", "Python", "3", "한국", "말"]) == "你好世界 Python 3 한국 말"
    assert settled(["姓名:(男),1,000"], np.zeros((1, 2))) == ["姓名：（男）,1,000"]


@pytest.mark.parametrize(
    ("seen", "allowed", "given"),
    [("O", "0123", "0"), ("é", "e", "e"), ("P", "Р", "P"), ("в", "В", "B"), ("-", "1", "-"), ("k", "1", None)],
)
def test_a_forbidden_character_gives_way_to_an_allowed_look_alike(seen, allowed, given):
    classes = [None, *CONFIG.charset]
    probabilities = np.eye(len(classes), dtype=np.float32)[None, [classes.index(seen)]]
    assert classes[restricted(probabilities, CONFIG.charset, allowed).argmax()] == given
