import shutil
from pathlib import Path

import cv2
import matplotlib
import numpy as np
import pytest
import shapely
from PIL import Image

from spotting import RotatedBox, SpotError
from spotting.geometry.boxes import overlap_areas, shapes
from spotting.synth.assets import Assets
from spotting.synth.fonts import SMALL_EM, Font, glyph
from spotting.synth.pack import pack_backgrounds, pack_fonts
from spotting.synth.renderer import Renderer
from spotting.synth.text import Vocabulary
from spotting.synth.typeset import bent, typeset

FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"


@pytest.fixture(scope="module")
def scenes():
    renderer = Renderer()
    return [renderer.render(np.random.default_rng(seed), 512, 384) for seed in range(40)]


def test_a_seed_fixes_the_scene(scenes):
    again = Renderer().render(np.random.default_rng(3), 512, 384)
    assert np.array_equal(again.image, scenes[3].image)
    assert [label.to_row() for label in again.labels] == [label.to_row() for label in scenes[3].labels]


def test_scenes_cover_angles_sizes_curves_and_symbols(scenes):
    labels = [label for scene in scenes for label in scene.labels]
    boxes = [RotatedBox.around(label.polygon) for label in labels]
    assert {round(box.angle / 90) % 4 for box in boxes} == {0, 1, 2, 3}
    assert min(box.h for box in boxes) < 12 and max(box.h for box in boxes) > 120
    assert any(len(label.polygon) > 4 for label in labels)
    assert set("aZ7.,") <= set("".join(label.text for label in labels))


def test_words_hold_their_characters_and_keep_apart(scenes):
    for scene in scenes:
        words = shapes([label.polygon for label in scene.labels])
        shared = overlap_areas(words, words) / shapely.area(words)
        assert (shared - np.eye(len(words)) < 0.25).all()
        for label, word in zip(scene.labels, words, strict=True):
            assert len(label.chars) == len(label.text)
            assert shapely.LinearRing(label.polygon).is_ccw
            assert shapely.contains_xy(word.buffer(1), *label.chars.mean(1).T).all()


@pytest.mark.parametrize("sweep", [0, 2.0, -2.0])
def test_ink_lies_in_the_polygons(sweep):
    sheet = typeset(np.random.default_rng(1), Font(), SMALL_EM, Vocabulary(), 2, 14)
    sheet = bent(sheet, sweep) if sweep else sheet
    inside = np.zeros_like(sheet.ink)
    for polygon in sheet.polygons:
        cv2.fillPoly(inside, [polygon.round().astype(np.int32)], 1)
    assert (sheet.ink * inside).sum() > 0.995 * sheet.ink.sum() > 0


@pytest.mark.parametrize(("name", "usable"), [("DejaVuSerif-Italic", True), ("cmex10", False), ("cmsy10", False)])
def test_symbol_fonts_are_left_out(name, usable):
    assert Font(str(FONTS / f"{name}.ttf")).usable == usable


def test_missing_characters_are_not_drawn_as_boxes():
    assert glyph(Font(str(FONTS / "DejaVuSans.ttf")), "漢") is None


def test_packed_assets_are_small_and_render(tmp_path):
    (source := tmp_path / "source").mkdir()
    shutil.copy(FONTS / "DejaVuSans.ttf", source)
    (source / "broken.ttf").write_text("no font")
    (source / "broken.jpg").write_text("no image")
    Image.new("RGB", (2000, 1000), "red").save(source / "red.png")
    (tmp_path / "words.txt").write_text("\ufeffquokka\t12\r\n", "utf-8")
    assert pack_fonts(str(source), str(tmp_path / "fonts")) == (1, 1)
    assert pack_backgrounds(str(source), str(tmp_path / "grounds")) == (1, 1)
    assert (tmp_path / "fonts/DejaVuSans.otf").stat().st_size < 20_000
    assert Image.open(tmp_path / "grounds/red.png.webp").size == (384, 192)
    renderer = Renderer(Assets(*((str(tmp_path / name),) for name in ("fonts", "grounds", "words.txt"))))
    labels = [label for seed in range(3) for label in renderer.render(np.random.default_rng(seed), 512, 512).labels]
    assert "quokka" in {label.text.lower() for label in labels}


@pytest.mark.parametrize(
    ("kind", "message"), [("fonts", "no font"), ("backgrounds", "no background"), ("words", "word list")]
)
def test_empty_assets_are_refused(tmp_path, kind, message):
    with pytest.raises(SpotError, match=message):
        Renderer(Assets(**{kind: (str(tmp_path),)}))
