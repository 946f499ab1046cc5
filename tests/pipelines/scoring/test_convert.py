import csv
import dataclasses
import json
from ast import literal_eval

import numpy as np
import pyarrow as pa
import pytest

from spotting import Region, Result, SpotError, Word
from spotting.data.labels import formats
from spotting.data.labels.items import Item, Source
from spotting.geometry.boxes import upright
from spotting.io import files, tables
from spotting.io.spreadsheets import unguarded
from spotting_pipelines.scoring.convert import convert
from spotting_pipelines.scoring.worker import as_table
from tests.containers import archive, document, picture
from tests.helpers import spot

LEVEL = upright((20, 30), (120.5, 60))
CURVED = np.array([(200, 60), (250, 40), (300, 60), (300, 90), (250, 70), (200, 90)])
WORDS = [
    Word.at('"nullé\\', 0.9, LEVEL),
    Word.at("市场:true}", 0.8, np.roll(LEVEL + 80, 2, axis=0)),
    Word.at("=1+1", 0.7, CURVED),
]
UNREAD = [Region(word.box, word.polygon) for word in [Word.at("", 0, upright((300, 150), (390, 190)))]]


def result(path, words=WORDS, unread=()):
    text = " ".join(word.text for word in words)
    return Result(str(path), "m", "1", 400, 200, list(words), text, unread=list(unread))


def stored(folder, *results, name="rows"):
    tables.write_table(f"{folder}/{name}.parquet", as_table(results))
    return str(folder)


def lines_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_opens_in_a_spreadsheet_with_its_text_as_text(tmp_path):
    texts = ["=1+1", "+1", "-1", "@A1", " =1", "\t1", "'=1", "'quoted'", 'café, "two"\nlines', ""]
    rows = [dataclasses.replace(result(f"{number}.jpg"), text=text) for number, text in enumerate(texts)]
    folder = stored(tmp_path / "results", *rows, Result("=bad.jpg", "m", error="damaged"))
    tables.write_table(f"{folder}/z-older.parquet", as_table([result("old.jpg")]).drop_columns("unread"))
    out = tmp_path / "all.csv"
    assert spot("convert", folder, out, "--to", "csv").stdout.startswith("12 images with 33")
    assert out.read_bytes().count("\ufeff".encode()) == 1 and out.read_bytes().startswith(b"\xef\xbb\xbfpath,text")
    *lines, bad, old = lines_of(out)
    assert [unguarded(line["text"]) for line in lines] == texts
    assert all(line["text"].startswith("'") for line in lines[:7]) and lines[7]["text"] == texts[7]
    assert (bad["path"], bad["error"], old["words"], old["unread"]) == ("'=bad.jpg", "damaged", "3", "")

    words = lines_of(convert(folder, str(tmp_path / "words"), "csv", by_word=True).file)
    assert len(words) == 33 and [words[-1][name] for name in ("path", "text", "score")] == ["old.jpg", "'=1+1", "0.7"]
    assert float(words[1]["angle"]) == 180


@pytest.mark.parametrize("by_word", [False, True])
def test_csv_has_kept_columns_of_any_type(tmp_path, by_word):
    table = as_table([result("a.jpg")])
    for name, value in {"tags": ["=a", "b"], "digest": b"\xff", "^score$": 1, "score": 2}.items():
        table = table.append_column(name, pa.array([value]))
    tables.write_table(f"{tmp_path}/rows.parquet", table)
    line = lines_of(convert(str(tmp_path), str(tmp_path / "a.csv"), "csv", by_word=by_word).file)[0]
    assert (line["tags"], line["digest"], line["lake_score" if by_word else "score"]) == ('["=a","b"]', "/w==", "2")


def as_label_studio_exports(path):
    tasks = json.loads(files.read_bytes(path))
    for task in tasks:
        task["annotations"] = task.pop("predictions")
    files.write_bytes(path, json.dumps(tasks).encode())


def as_ppocrlabel_saves(path):
    """It swaps JSON's three words for Python's, wherever they are, and parses the line as Python."""
    saved = ""
    for line in files.read_bytes(path).decode().splitlines():
        name, regions = line.split("\t")
        regions = literal_eval(regions.replace("false", "False").replace("true", "True").replace("null", "None"))
        saved += f"{name}\t{json.dumps(regions, ensure_ascii=False)}\n"
    files.write_bytes(path, saved.encode())


@pytest.mark.parametrize(
    ("to", "format", "tool"),
    [("labelstudio", "labelstudio", as_label_studio_exports), ("paddleocr", "paddle", as_ppocrlabel_saves)],
)
def test_labels_come_back_with_the_same_outlines_and_text(tmp_path, to, format, tool):
    contents = {
        "one/x/a é+%20&.png": picture("A"),
        "two/x/a é+%20&.png": picture("B"),
        "blank.jpg": picture("", "JPEG"),
        "c.webp": picture("C", "WEBP"),
        "d.pdf": document("DE"),
        "f.tar": archive("f.tar", [("f.png", picture("F"))]),
    }
    lake = tmp_path / "project/lake"
    for name, content in contents.items():
        files.write_bytes(f"{lake}/{name}", content)
    names = [*list(contents)[:2], "c.webp", "d.pdf#page=2", "f.tar#f.png", "gone.pdf#page=1"]
    results = [result(lake / name, unread=UNREAD) for name in names]
    folder = stored(tmp_path / "results", *results, result(lake / "blank.jpg", []), Result("bad", "m", error="damaged"))
    done = convert(folder, str(tmp_path / "project/review"), to)
    assert (done.images, done.copies, done.left_out) == (6, 5 if to == "paddleocr" else 3, 1)

    tool(done.file)
    items = [one for one in formats.READERS[format](Source(str(tmp_path / "project"), done.file)) if type(one) is Item]
    *rows, blank = formats.rows(format, items)
    assert len(rows) == 5 and blank["words"] == []
    for row in rows:
        *words, ignored = row["words"]
        assert [word["text"] for word in words] == [word.text for word in WORDS] and ignored["ignore"]
        for word, given in zip(row["words"], [*WORDS, *UNREAD], strict=True):
            np.testing.assert_allclose(word["polygon"], given.polygon, atol=0.02)


def test_checked_labels_are_not_overwritten(tmp_path):
    folder = stored(tmp_path / "results", result("/lake/a.jpg"))
    convert(folder, str(tmp_path), "paddleocr")
    assert (tmp_path / "Cache.cach").read_text().startswith("lake/a.jpg\t[")
    (tmp_path / "fileState.txt").write_text("/lake/a.jpg\t1\n")
    with pytest.raises(SpotError, match="checked in PPOCRLabel"):
        convert(folder, str(tmp_path), "paddleocr")


def test_the_least_sure_come_first_without_near_repeats(tmp_path):
    def scene(name, texts, score, shift=0, unread=()):
        words = [Word.at(text, score, np.add(LEVEL, (110 * at, shift))) for at, text in enumerate(texts.split())]
        return result(name, words, unread)

    stored(tmp_path, scene("sure", "EXIT", 1), scene("frame 1", "Bakery open", 0.3), scene("mild", "Market", 0.9))
    later = [
        scene("frame 2", "8akcry opcn", 0.35, shift=3),
        scene("same sign", "Bakery open", 0.4, shift=90),
        scene("unread", "", 1, unread=UNREAD),
        scene("unread again", "", 1, unread=UNREAD),
        scene("other", "Station", 0.5),
        Result("bad", "m", error="damaged"),
    ]
    stored(tmp_path, *later, name="z")
    for count, expected in {9: ["unread", "frame 1", "other", "mild"], 2: ["unread", "frame 1"]}.items():
        done = convert(str(tmp_path), str(tmp_path / "least.csv"), "csv", least_sure_count=count)
        assert [line["path"] for line in lines_of(done.file)] == expected


@pytest.mark.parametrize("to", ["csv", "labelstudio", "paddleocr"])
@pytest.mark.parametrize("count", [None, 5])
def test_results_with_no_words_convert(tmp_path, store, to, count):
    tables.write_table(f"{tmp_path}/rows.parquet", as_table([result("/lake/a.jpg", [])]).drop_columns("unread"))
    done = convert(str(tmp_path), f"{store}/review", to, least_sure_count=count)
    assert done.images == (count is None) and files.exists(done.file)
