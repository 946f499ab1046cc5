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
from spotting.synth import layouts
from spotting.synth.assets import Assets
from spotting.synth.fonts import SMALL_EM, Font, glyph
from spotting.synth.pack import pack_backgrounds, pack_fonts
from spotting.synth.renderer import Renderer
from spotting.synth.text import Vocabulary, built_in
from spotting.synth.typeset import Typesetter, bent
from spotting.text import scripts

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
    layouts.paragraph(setter := Typesetter(np.random.default_rng(1), Font(), SMALL_EM, built_in()), 2, 14)
    sheet = setter.sheet()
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
    assert (tmp_path / "fonts/DejaVuSans.otf").stat().st_size < 60_000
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


@pytest.mark.parametrize("layout", sorted({*layouts.ON_SIGNS, *layouts.IN_PRINT}, key=lambda one: one.__name__))
def test_each_layout_labels_the_ink_that_it_writes(layout):
    font = Font(str(FONTS / "DejaVuSans.ttf"))
    for seed in range(8):
        layout(setter := Typesetter(np.random.default_rng(seed), font, SMALL_EM, built_in(), is_print=True), 4, 30)
        sheet = setter.sheet()
        assert len(sheet.polygons) == len(sheet.texts) > 0 and len(sheet.chars) == len("".join(sheet.texts))
        for (left, top), _, (right, bottom), _ in sheet.chars.astype(int):
            assert sheet.ink[top:bottom, left:right].any()


def test_a_folder_of_word_lists_gives_each_language_in_a_font_that_has_it(tmp_path):
    for name, word in {"russian": "жёлудь", "greek": "λέξη", "runes": "\U00013000\U00013001"}.items():
        (tmp_path / name).write_text(word, "utf-8")
    renderer = Renderer(Assets(fonts=(str(FONTS),), words=(str(tmp_path),)))
    texts = {
        one.text.lower() for seed in range(12) for one in renderer.render_block(np.random.default_rng(seed), 20).labels
    }
    assert {"жёлудь", "λέξη"} <= texts and not any("\U00013000" in text for text in texts)


def test_every_script_is_rendered_for_a_model_that_reads_them():
    renderer = Renderer(Assets(fonts=(str(FONTS),)), every_script=True)
    text = "".join(
        one.text for seed in range(30) for one in renderer.render_block(np.random.default_rng(seed), 20).labels
    )
    assert all(
        len(set(text) & set(letters) - set(scripts.PRINTABLE_ASCII)) > 20 for letters in scripts.LETTERS.values()
    )


@pytest.mark.parametrize("separator", ",;")
def test_a_word_list_saved_as_csv_is_refused_and_a_list_of_prices_is_not(tmp_path, separator):
    (path := tmp_path / "words.txt").write_text(f"cafe{separator}1200\nexit{separator}7\n")
    with pytest.raises(SpotError, match="put a tab between"):
        Vocabulary([str(path)])
    path.write_text("1,250\n$3,99\n€4,50\n", "utf-8")
    assert Vocabulary([str(path)]).language(np.random.default_rng(0)).words == ["1,250", "$3,99", "€4,50"]
