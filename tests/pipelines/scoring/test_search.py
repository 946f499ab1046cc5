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


@pytest.fixture
def out(store):
    def result(name, text):
        return Result(name, "m", words=[Word.at(word, 1, upright((0, 0), (9, 9))) for word in text.split()], text=text)

    for name, text in TEXTS.items():
        tables.write_table(f"{store}/{name}.parquet", as_table([result(name, text)]))
    return store


def test_each_kind_of_query(out):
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
