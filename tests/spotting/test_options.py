import io
import pickle

import numpy as np
import pytest
import shapely
from PIL import Image

from spotting import SpotError, Spotter, Word
from spotting.geometry.boxes import upright
from spotting.io import sources
from spotting.options import Options
from tests.helpers import sign

STREET = sign({(110, 50): "Fresh", (250, 50): "Coffee", (110, 130): "$12.50", (280, 130): "EXIT"})[0]


def test_allowed_characters_drop_other_words_and_strip_other_punctuation(spotter):
    assert spotter.read(STREET, characters="0123456789.").text == "12.50"
    assert spotter.read(STREET, characters="CEFHIORSTX").text == "FRESH COFFEE\nEXIT"


def test_a_forbidden_character_gives_way_to_its_look_alike():
    probabilities = np.array([[0.1, 0.6, 0.2, 0.1]])
    assert Options(characters="0").restricted(probabilities, "O0x") == pytest.approx(np.array([[0.1, 0, 0.8, 0]]))


def test_a_lexicon_corrects_near_words_and_drops_the_rest():
    words = [Word.at(text, 1, upright((0, 0), (9, 9))) for text in ("CAFE", "exit", "ex", "Bakery")]
    assert [word.text for word in Options(lexicon=["cafe\u0301", "EXIT ox"]).corrected(words)] == ["café", "EXIT"]


def test_options_of_a_call_override_the_spotters():
    spotter = Spotter.load(device="cpu", lexicon=["exit"])
    assert spotter.read(STREET).text == "exit"
    assert [result.text for result in spotter.read_many([STREET] * 2, lexicon=["fresh"])] == ["fresh"] * 2


def test_a_larger_size_finds_smaller_words(spotter):
    large = sign({(3000, 2000): "MARKET"}, (6000, 4000), 22)[0]
    assert (spotter.read(large, size=640).text, spotter.read(large, size=3000).text) == ("", "MARKET")


def test_lines_hold_their_words(spotter):
    words, [first, *_] = spotter.read(STREET).words, spotter.read(STREET, lines=True).words
    assert first.text == "Fresh Coffee" and abs(first.box.angle) < 3
    assert all(shapely.Polygon(first.polygon).buffer(0.1).contains(shapely.Polygon(word.polygon)) for word in words[:2])


@pytest.mark.parametrize(
    "wrong",
    [
        {"min_score": 60},
        {"size": 10**6},
        {"characters": ""},
        {"characters": "ש"},
        {"lexicon": "a.txt"},
        {"lexicon": []},
    ],
)
def test_a_wrong_option_is_named(spotter, wrong):
    with pytest.raises(SpotError, match=next(iter(wrong))):
        spotter.read(STREET, **wrong)


def test_a_result_draws_itself_without_holding_its_image(spotter, tmp_path, monkeypatch):
    STREET.save(path := tmp_path / "street.png")
    from_path, from_memory = spotter.read(path), spotter.read(STREET.copy())
    drawn = from_path.draw()
    assert drawn == from_memory.draw() != STREET and len(pickle.dumps(from_memory)) < 5000
    assert Image.open(io.BytesIO(from_memory._repr_jpeg_())).size == STREET.size
    monkeypatch.setattr(sources, "_KEPT_IMAGES", 1)
    spotter.read(STREET)
    with pytest.raises(SpotError, match="pass it to draw"):
        from_memory.draw()
    assert from_memory.draw(STREET) == drawn and from_memory._repr_jpeg_() is None


def test_a_lexicon_finds_its_words_in_a_run_without_spaces():
    run = Word.at("欢迎来到北京大学图书馆", 0.9, np.array([[0, 0], [110, 0], [110, 10], [0, 10]]))
    found = Options(lexicon=["北京", "北京大学", "欢迎", "上海"]).corrected([run])
    assert [(word.text, word.box.cx, word.box.w) for word in found] == [("欢迎", 10, 20), ("北京大学", 60, 40)]
