"""What the default model must read. Pictures are drawn here, in fonts that come with Matplotlib or the system."""

import zlib
from collections import Counter
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

from spotting.data.labels import Label
from spotting.evaluation.metrics import Tally, tally
from spotting.evaluation.text_metrics import Matches, tokens
from spotting.training.general import general_scores, overall
from tests.helpers import sign

DEJAVU = Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf"
ALLOWED_FALL = 2
PHOTOGRAPHS, PAGES = 75.0, 69.0  # a little under what one processor gives, since others round differently


def page(text: str, size: int = 28, font: str | Path = DEJAVU) -> Image.Image:
    face = ImageFont.truetype(font, size)
    _, _, width, height = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, face, spacing=size / 2)
    picture = Image.new("RGB", (int(width) + 2 * size, int(height) + 2 * size), "white")
    ImageDraw.Draw(picture).text((size, size), text, "black", face, spacing=size / 2)
    return picture


@pytest.fixture(scope="module")
def cjk_font() -> str:
    try:
        return str(ImageFont.truetype("NotoSansCJK-Regular.ttc").path)
    except OSError:
        pytest.skip("needs Noto Sans CJK")


def test_photographs_are_read_as_well_as_when_the_weights_shipped(spotter, shared_data):
    """The tenth of ICDAR 2015's training images that training holds out."""
    root = shared_data / "icdar2015"
    paths = [path for path in (root / "train_images").iterdir() if zlib.crc32(path.name.encode()) < 0.1 * 2**32]
    counts = Tally()
    for path, result in zip(paths, spotter.read_many(paths), strict=True):
        lines = (root / "train_gt" / f"gt_{path.stem}.txt").read_text("utf-8-sig").splitlines()
        fields = [line.split(",", 8) for line in lines if line]
        labels = [Label(text, np.array(corners, float).reshape(4, 2), text == "###") for *corners, text in fields]
        counts += tally(labels, [word.to_row() for word in result.words])
    assert counts.scores()["end_to_end"]["hmean"] > PHOTOGRAPHS - ALLOWED_FALL


def test_rendered_pages_are_read_as_well_as_when_the_weights_shipped(spotter):
    scores = general_scores(spotter)
    assert overall(scores, scores)[0] > PAGES - ALLOWED_FALL


@pytest.mark.parametrize(
    "text",
    [
        "Total €84.43 or $89.00 by 12/03/2024",
        "Größe der Straße\nEl niño está aquí",
        "Dziękuję bardzo za pomoc\nčerný čaj příjemný večer",
        "РЕСТОРАН",
        "Добро пожаловать в наш город",
        "Το νερό είναι κρύο",
        "https://www.example.com/docs/reading/options.html",
    ],
)
def test_alphabets_and_signs_come_back_nearly_as_written(spotter, text):
    read = spotter.read(page(text)).text
    assert len(read.split()) == len(text.split()) and Levenshtein.distance(read, text) <= len(text) // 14


@pytest.mark.parametrize(
    "text", ["我们今天在北京工作\n中国人民银行", "これは日本の会社です", "오늘 우리는 학교에 간다"]
)
def test_chinese_japanese_and_korean_need_no_option(spotter, cjk_font, text):
    result = spotter.read(page(text, 36, cjk_font))
    assert Matches.of(Counter(tokens(text)), Counter(tokens(result.text))).scores()["hmean"] >= 85
    assert result.text.count(" ") == text.count(" ")


def test_another_script_is_marked_and_not_spelled(spotter):
    result = spotter.read(page("Welcome home\nשלום לכולם בבית הספר"))
    assert result.text == "Welcome home"
    assert result.unread and all(region.box.cy > result.words[0].box.cy + 20 for region in result.unread)


def test_small_text_is_found_on_a_5k_screen(spotter):
    places = {(200 + 900 * column, 150 + 640 * row): "Settings" for row in range(5) for column in range(6)}
    assert [word.text for word in spotter.read(sign(places, (5120, 2880), 14)[0]).words].count("Settings") >= 27


def test_two_columns_are_read_one_after_the_other(spotter):
    left = "the river runs past the old mill\nand under a narrow stone bridge\nbefore it reaches the harbour"
    right = "boats wait there every morning\nuntil the tide is high enough\nto carry them over the sand"
    picture = Image.new("RGB", (1000, 200), "white")
    picture.paste(page(left, 24), (0, 0))
    picture.paste(page(right, 24), (480, 0))
    assert spotter.read(picture).text == f"{left}\n{right}"


@pytest.mark.parametrize(("lexicon", "text"), [(["CAT"], "CAT"), (["САТ"], "САТ")])
def test_a_lexicon_settles_letters_that_look_alike(spotter, lexicon, text):
    assert spotter.read(page("CAT", 48), lexicon=lexicon).text == text


def test_digits_in_narrow_cells_are_read_once_each(spotter):
    size = 30
    rows = [["North", "9", "0", "7"], ["South", "2", "9", "3"], ["West", "5", "8", "4"]]
    picture, face = Image.new("RGB", (14 * size, 9 * size), "white"), ImageFont.truetype(DEJAVU, size)
    pen, edges = ImageDraw.Draw(picture), size * np.array([1, 5, 6.4, 7.8, 9.2])
    for row, cells in enumerate(rows):
        top = size * (1 + 2.2 * row)
        for left, right, text in zip(edges, edges[1:], cells, strict=False):
            pen.rectangle((left, top, right, top + 2.2 * size), outline="black")
            pen.text(((left + right) / 2, top + 1.1 * size), text, "black", face, "mm")
    assert [line.split() for line in spotter.read(picture).text.splitlines()] == rows


def test_columns_of_chinese_are_read_downwards_from_the_right(spotter, cjk_font):
    lines, picture = ["我们今天在北京工作", "中国人民银行的历史"], Image.new("RGB", (220, 400), "white")
    for column, line in enumerate(lines):
        for row, character in enumerate(line):
            place = (140 - 62 * column, 50 + 36 * row)
            ImageDraw.Draw(picture).text(place, character, "black", ImageFont.truetype(cjk_font, 36), "mm")
    assert Levenshtein.distance(spotter.read(picture).text, "\n".join(lines)) <= 1


@pytest.mark.parametrize("character", "2BG")
def test_one_large_character_is_found(spotter, character):
    assert spotter.read(sign({(210, 170): character}, (420, 340), 110)[0]).text == character
