import numpy as np
import pytest
from PIL import Image

from spotting import Spotter
from spotting.data.labels.ccpd import parse
from spotting.evaluation.metrics import Tally, tally
from spotting.models.mango import reading
from tests.helpers import sign, spot, wrap_angle

STREET, LABELS = sign({(110, 50): "Fresh", (260, 50): "Coffee", (110, 130): "OPEN", (260, 130): "MARKET"})


@pytest.fixture(scope="module")
def mango():
    return Spotter.load("mango-fast", device="cpu")


def test_mango_fast_gives_whole_polygons(mango):
    assert tally(LABELS, mango.read(STREET).to_row()["words"]) == Tally(1, 4, 4, 4, 4)


@pytest.mark.parametrize("angle", [-130, 50, 90, 180])
def test_mango_fast_reads_a_turned_image(mango, angle):
    result = mango.read(STREET.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white"))
    assert result.text == "Fresh Coffee\nOPEN MARKET"
    assert all(abs(wrap_angle(word.box.angle - angle)) < 5 for word in result.words)


def test_features_near_text_give_the_words_of_the_whole_map(mango, monkeypatch):
    picture = sign({(110, 50): "Fresh", (700, 500): "Coffee"}, (900, 600))[0]
    near = mango.read(picture).words
    monkeypatch.setattr(reading, "_HALO", np.array([2000, 2000]))
    whole = mango.read(picture).words
    assert [word.text for word in near] == [word.text for word in whole] == ["Fresh", "Coffee"]
    assert [word.score for word in near] == pytest.approx([word.score for word in whole], abs=0.03)


@pytest.mark.parametrize("height", [14, 40, 120])
def test_each_characters_attention_lies_further_along_its_word(mango, height):
    picture, [label] = sign({(400, 200): "MARKET"}, (800, 400), height)
    [word] = mango.read(picture).words
    masks, (left, right) = word.attention.masks.sum(1), word.attention.corners[:2, 0]
    centres = left + (right - left) * (masks @ (np.arange(masks.shape[1]) + 0.5)) / masks.sum(1) / masks.shape[1]
    start, end = label.polygon[:2, 0]
    assert centres == pytest.approx(start + (end - start) * (np.arange(6) + 0.5) / 6, abs=(end - start) / 10)


def test_the_command_draws_attention(tmp_path):
    STREET.save(tmp_path / "street.png")
    for folder, flags in (("plain", []), ("lit", ["--attention"])):
        assert (
            spot("read", tmp_path / "street.png", "--model=mango-fast", "--draw", tmp_path / folder, *flags).returncode
            == 0
        )
    plain, lit = (np.asarray(Image.open(tmp_path / name / "street.png.words.jpg"), int) for name in ("plain", "lit"))
    assert (np.abs(plain - lit).max(2) > 40).mean() > 0.03


def test_mango_plate_gives_the_string_with_the_whole_image_as_its_box(shared_data):
    paths, plates = sorted((shared_data / "ccpd").rglob("*.jpg")), Spotter.load("mango-plate", device="cpu")
    results = list(plates.read_many(paths))
    assert np.mean([result.text == parse(path.name)[0].text for path, result in zip(paths, results, strict=True)]) > 0.9
    assert results[0].words[0].box == (360, 580, 720, 1160, 0)
    assert plates.read(Image.new("RGB", (640, 480), "grey")).words == []
