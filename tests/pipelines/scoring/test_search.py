import json

import numpy as np
import pytest
from PIL import Image

from spotting import Result, SpotError, Word
from spotting.geometry.boxes import upright
from spotting.io import tables
from spotting_pipelines.scoring.search import Query, matching_words, search
from spotting_pipelines.scoring.worker import as_table
from tests.helpers import sign, spot

TEXTS = {"a": "Fire EXIT,\nonly", "b": "EXITS 50% (off)", "c": "Market\nStraße", "d": "皖AD0950", "e": ""}
FOREIGN = {
    "a": "Le CAFÉ cafe\u0301",
    "b": "ＣＡＦＥ １２",
    "c": "A北京市朝阳\n区建国路88号",
    "d": "ｶﾞｲﾄﾞ がくせい",
    "e": "서울에서 한",
    "f": "Łódź Straße",
}


def written(store, texts):
    def result(name, text):
        return Result(name, "m", words=[Word.at(word, 1, upright((0, 0), (9, 9))) for word in text.split()], text=text)

    for name, text in texts.items():
        tables.write_table(f"{store}/{name}.parquet", as_table([result(name, text)]))
    return store


def test_each_kind_of_query(store):
    out = written(store, TEXTS)
    wanted = {
        Query("exit"): "a",
        Query("exit", match_case=True): "",
        Query("fire exit only"): "a",
        Query("50% (off)"): "b",
        Query("."): "",
        Query("AD0950"): "d",
        Query("exit", "fuzzy"): "ab",
        Query("Markat strase", "fuzzy"): "c",
        Query("fir", "fuzzy"): "",
        Query(r"^only$|\d{4}", "regex"): "ad",
        Query(".*", "regex"): "abcd",
    }
    assert {query: "".join(hit["path"] for hit in search(out, query)) for query in wanted} == wanted
    [hit] = search(out, Query("exit only"), with_words=True)
    assert [word["text"] for word in matching_words(hit)] == ["EXIT,", "only"]


def test_accents_width_and_scripts_without_spaces(tmp_path):
    out = written(str(tmp_path), FOREIGN)
    wanted = {
        Query("cafe"): {"a": ["CAFÉ"], "b": ["ＣＡＦＥ"]},
        Query("le café"): {"a": ["Le CAFÉ"]},
        Query("café", match_case=True): {"a": ["café"]},
        Query("CAFE", match_case=True): {},
        Query("cafe 12"): {"b": ["ＣＡＦＥ １２"]},
        Query("lodz strasse"): {"f": ["Łódź Straße"]},
        Query("北京"): {"c": ["北京"]},
        Query("朝阳区 建国路88"): {"c": ["朝阳\n区建国路88"]},
        Query("路8"): {},
        Query("北京巿朝阳", "fuzzy"): {"c": ["北京市朝阳"]},
        Query("南京", "fuzzy"): {},
        Query("ガイド"): {"d": ["ｶﾞｲﾄﾞ"]},
        Query("かくせい"): {},
        Query("서울"): {"e": ["서울"]},
        Query("하"): {},
        Query(r"lodz|\d+号", "regex"): {"c": ["88号"], "f": ["Łódź"]},
        Query("ódź", "regex"): {"f": ["ódź"]},
    }
    assert {query: {hit["path"]: hit["matches"] for hit in search(out, query)} for query in wanted} == wanted
    words = [{"text": text} for text in ("北京", "市", "EXIT")]
    assert matching_words({"text": "北京市 EXIT", "words": words, "matches": ["市"]}) == words[1:2]


def test_each_hit_is_one_harmless_line(tmp_path):
    table = as_table([Result("a\n\x1b[2J\tb.jpg", "m", text="EXIT\x1b]0;x\x07")])
    tables.write_table(str(tmp_path / "rows.parquet"), table)
    assert spot("search", tmp_path, ".+", "--regex").stdout == "a\\n\\x1b[2J\\tb.jpg\tEXIT\\x1b]0;x\\x07\n"


def test_bad_queries_and_folders_are_named(tmp_path):
    with pytest.raises(SpotError, match="unclosed group"):
        Query("(", "regex")
    with pytest.raises(SpotError, match="holds no results"):
        list(search(str(tmp_path), Query("x")))


def test_the_command_prints_and_draws_its_hits(tmp_path, spotter):
    sign({(100, 50): "MARKET", (300, 150): "EXIT"})[0].save(image := tmp_path / "sign.png")
    tables.write_table(str(tmp_path / "out/rows.parquet"), as_table([spotter.read(image)]))
    assert spot("search", tmp_path / "out", "market").stdout == f"{image}\tMARKET\n"
    done = spot("search", tmp_path / "out", "markit", "--fuzzy", "--json", "--draw", tmp_path / "hits")
    assert json.loads(done.stdout)["matches"] == ["MARKET"]
    pixels = np.asarray(Image.open(tmp_path / "hits/0001-sign.png.jpg"), int)
    is_green = pixels[..., 1] - pixels[..., 0] > 80
    assert is_green[:100].any() and not is_green[100:].any()
