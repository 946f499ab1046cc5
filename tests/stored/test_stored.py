"""What release 0.3.0 (commit cb0effa) stored opens whole. That release made `0.3.0.tar.xz`, in /tmp/stored, with:

    spot prepare icdar lake shards
    spot score lake results
    spot train tiny.toml --data shards --name finished && spot promote tiny
    spot train tiny.toml --data shards --local --set export=false --pause-after 0.0001 --storage .

`home` is its work folder, with MLflow's database as SQL text and without the finished run's checkpoint.
"""

import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from spotting import Spotter
from spotting.data.labels import formats
from spotting.data.labels.items import Item, Source
from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.models.folder import ModelFolder
from spotting.training.run import Run
from spotting_jobs.recipe_files import load_recipe
from spotting_pipelines.datasets.inspect import summarise
from spotting_pipelines.scoring.search import Query, search
from spotting_pipelines.tracking import registry
from tests.helpers import numbered_sign, spot, stored_at

MADE_IN = "/tmp/stored"
PAUSED_RUN = "tiny-b82a506e"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("0.3.0.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    script = (folder / "home/mlflow.sql").read_text().replace(MADE_IN, str(folder))
    with closing(sqlite3.connect(folder / "home/mlflow.db")) as database:
        database.executescript(script)
    return folder


@pytest.fixture
def stored(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("SPOT_HOME", str(unpacked / "home"))
    return unpacked


def test_shards(stored):
    shards = Shards.open("shards")
    assert shards.identity == "c34df3be466b"
    scenes = {row["id"]: Scene.from_row(row) for split in shards.splits.values() for row in split.rows()}
    assert len(scenes) == 5 and all(scene.image.shape == (200, 400, 3) for scene in scenes.values())
    for label, drawn in zip(scenes["train/img_2.jpg"].labels, numbered_sign(2)[1], strict=True):
        assert label.text == drawn.text and label.polygon == pytest.approx(drawn.polygon, abs=0.5)
    assert [reject["reason"] for reject in summarise(shards, "")["rejects"]] == ["no label file"]


def test_results(stored):
    frame = pl.read_parquet("results/*.parquet")
    assert (len(frame), frame["error"].count(), frame["words"].list.len().sum()) == (6, 1, 10)
    assert len(pq.read_table("results")) == len(duckdb.sql("from 'results/*.parquet'").fetchall()) == 6
    hits = [hit["path"] for hit in search("results", Query("market"))]
    assert sorted(hits) == [f"{MADE_IN}/lake/{split}/img_0.jpg" for split in ("train", "val")]

    found = formats.READERS["results"](Source("lake", "results"))
    rows = formats.rows("results", [item for item in found if isinstance(item, Item)])
    assert sum(len(row["words"]) for row in rows) == 10


def test_a_model_folder(stored):
    from spotting.models.network import load_network

    folder = ModelFolder.find("home/runs/finished/model")
    result = Spotter.load(folder.path, device="cpu").read("lake/val/img_0.jpg")
    assert (result.width, result.height, result.error) == (400, 200, None)
    loaded = load_network(folder).state_dict()
    for name, weight in safetensors.numpy.load_file(folder.weights).items():
        assert loaded[name].float().numpy() == pytest.approx(weight.astype(float)), name


def test_the_weights_and_graphs_that_it_shipped_still_read(tmp_path):
    """The tiny model finds no words, so this takes a trained one from the history."""
    command = ["git", "archive", "--output", tmp_path / "model.tar", "cb0effa:spotting/weights/glass-fast"]
    if subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(tmp_path / "model.tar") as archive:
        archive.extractall(tmp_path / "model", filter="data")
    assert Spotter.load(tmp_path / "model", device="cpu").read(numbered_sign(0)[0]).text.split() == ["MARKET", "EXIT"]


def test_a_finished_run(stored):
    run = Run.open(load_recipe("tiny.toml"), ["shards"], None, "finished", "home")
    assert run.is_finished and "scores" in run.notes()


def test_a_paused_run_is_found_by_the_same_command_and_resumes(stored):
    done = spot("train", "tiny.toml", "--data", "shards", "--local", "--set", "export=false", "--storage", ".")
    assert done.returncode == 0, done.stderr
    assert [run.name for run in (stored / "runs").iterdir()] == [PAUSED_RUN] and "resumes" in done.stderr
    assert ModelFolder.find(f"runs/{PAUSED_RUN}/model").config.width == 0.03


def test_a_registered_model(stored):
    [version] = registry.list_models()
    assert (version["name"], sorted(version["aliases"])) == ("tiny", ["candidate", "production"])
    assert registry.find_model("models:/tiny/1").contents() == ModelFolder.find("home/runs/finished/model").contents()
    assert Spotter.load("models:/tiny@production", device="cpu").read("lake/val/img_0.jpg").width == 400


@pytest.mark.long
def test_a_registered_model_in_mlflows_own_loader(stored):
    program = """
import mlflow, pandas, sys
images = pandas.DataFrame({"image": [open("lake/val/img_0.jpg", "rb").read()]})
print(pandas.DataFrame(mlflow.pyfunc.load_model(sys.argv[1]).predict(images)).to_json(orient="records"))
"""
    [row] = json.loads(subprocess.check_output([sys.executable, "-c", program, stored_at("models:/tiny/1")]))
    assert (row["width"], row["error"]) == (400, None)
