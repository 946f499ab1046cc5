import dataclasses
import io
import json
import os
import random
import shutil
import tempfile
import time
from contextlib import suppress

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from PIL import Image

from spotting import SpotError
from spotting.data.shards import Shards
from spotting.io import files, images, tables
from spotting.models.folder import CONFIG, ModelFolder, config_file
from spotting_pipelines.evaluation.evaluate import evaluate
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.scoring import worker
from spotting_pipelines.scoring.score import score
from spotting_pipelines.tracking import tracking
from tests import helpers
from tests.containers import archive, document
from tests.containers import picture as png
from tests.helpers import sign

NAMES = ["a;b#c?d%20e+f&g [1].png", "深い/фото 🙂.PNG", "no extension"]


def rows_by_name(lake, out):
    parts = [pq.read_table(io.BytesIO(files.read_bytes(table))) for table in files.list_tables(out)]
    assert all(part.schema.equals(tables.RESULT_SCHEMA) for part in parts)
    rows = [row for part in parts for row in part.to_pylist()]
    by_name = {row["path"].removeprefix(f"{lake}/"): row for row in rows}
    assert len(by_name) == len(rows)
    return by_name


def test_each_image_gets_one_row_and_a_rerun_does_only_what_is_missing(store, spotter):
    lake, out = f"{store}/lake", f"{store}/out"
    contents = dict.fromkeys(NAMES, png("MARKET")) | {
        "blank.png": png(""),
        "cut.png": png("x")[:200],
        "notes.txt": b"x",
        "scan.pdf": document(["OPEN", "Coffee"]),
        "a.zip": archive("a.zip", [("a.png", png("Station"))]),
        "a.tar.gz": archive("a.tar.gz", [("a.png", png("Station"))]),
    }
    for name, content in contents.items():
        files.write_bytes(f"{lake}/{name}", content)
    first, rows = score(lake, out), rows_by_name(lake, out)
    assert (first.images, first.read, first.errors, first.skipped_files) == (9, 9, 1, 1)
    assert [rows[name] for name in NAMES] == [spotter.read(f"{lake}/{name}").to_row() for name in NAMES]
    parts = ["scan.pdf#page=2", "a.zip#a.png", "a.tar.gz#a.png"]
    assert [rows[name] for name in parts] == [spotter.read(f"{lake}/{name}").to_row() for name in parts]
    assert [rows[name]["text"] for name in parts] == ["Coffee", "Station", "Station"]
    assert rows[NAMES[0]]["text"] == "MARKET"
    assert (rows["blank.png"]["words"], rows["blank.png"]["error"]) == ([], None)
    assert "damaged" in rows["cut.png"]["error"]

    assert score(lake, out).read == 0
    files.write_bytes(f"{lake}/cut.png", png("Bakery"))
    files.write_bytes(f"{lake}/new.png", png("EXIT"))
    assert score(lake, out).read == 2
    rows = rows_by_name(lake, out)
    assert (len(rows), rows["cut.png"]["text"], rows["new.png"]["text"]) == (10, "Bakery", "EXIT")

    shipped = ModelFolder.find("glass-fast")
    other = ModelFolder.from_files(
        shipped.contents() | {CONFIG: config_file(dataclasses.replace(shipped.config, min_score=0.99))}
    )
    with pytest.raises(SpotError, match="holds results of glass-fast@"):
        score(lake, out, str(other.path))
    with pytest.raises(SpotError, match=r'read with the defaults, not with \{"size": 640'):
        score(lake, out, size=640)


def test_an_image_that_kills_its_worker_gets_an_error_row_and_can_be_retried(tmp_path, monkeypatch):
    lake, out, read = str(tmp_path / "lake"), str(tmp_path / "out"), worker.read
    for number in range(110):
        files.write_bytes(f"{lake}/{number}.png", png("EXIT"))

    def fatal(spotter, refs):
        return os._exit(1) if any(ref.relative == "17.png" for ref in refs) else read(spotter, refs)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "read", fatal)
        assert score(lake, out).errors == 1
    rows = rows_by_name(lake, out)
    assert (
        "crashed a worker" in rows.pop("17.png")["error"] and [row["text"] for row in rows.values()] == ["EXIT"] * 109
    )
    assert score(lake, out).read == 0
    assert score(lake, out, retry_errors=True).read == 1 and rows_by_name(lake, out)["17.png"]["text"] == "EXIT"


def test_a_sample_with_decoders_estimates_the_rest_and_is_logged(shards, tmp_path):
    scored = score(shards, str(tmp_path), sample=10, fleet=Fleet(decoders=1), lexicon=["market"])
    assert (scored.images, scored.read, scored.left) == (32, 10, 22) and scored.seconds_left > 0
    assert {row["text"] for row in rows_by_name(shards, str(tmp_path)).values()} <= {"market", ""}
    client = tracking.connect()
    [logged] = client.search_runs([tracking.experiment_id(client)], f"params.out = '{tmp_path}'")
    assert (logged.data.metrics["read"], logged.data.params["model"]) == (10, scored.model)


def test_evaluating_a_model_takes_the_test_split(shards):
    report = evaluate(shards)
    assert (report["split"], report["images"], report["truths"]) == ("test", 4, 8)
    assert report["detection"]["hmean"] == report["end_to_end"]["hmean"] == 100


def test_evaluating_another_tools_predictions(shards, tmp_path):
    rows = [
        {"path": f"/elsewhere/{row['id']}", "words": row["words"]} for row in Shards.open(shards).split("val").rows()
    ]
    rows[0]["words"][0]["text"] = "misread"
    (predictions := tmp_path / "peer.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:3]))
    report = evaluate(shards, predictions=str(predictions), split="val")
    assert (report["detection"]["recall"], report["end_to_end"]["recall"]) == (75, 62.5)
    predictions.write_text('{"path": "a.jpg"}')
    with pytest.raises(SpotError, match="line 1"):
        evaluate(shards, predictions=str(predictions))


def test_a_turned_evaluation_with_a_lexicon_is_named_and_logged(shards):
    report = evaluate(shards, rotate=120, lexicon="full")
    assert [(row["group"], row["end_to_end"]) for row in report["by_angle"]] == [("120°", 100)]
    assert "full lexicon" in report["protocol"] and "turned by 120" in report["protocol"]
    logged = tracking.connect().get_run(report["mlflow_run"]).data
    assert (logged.metrics["word_spotting/hmean"], logged.params["protocol"]) == (100, report["protocol"])
    assert b"turned by 120" in files.read_bytes(report["report"])


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_twenty_kills_leave_the_rows_of_an_undisturbed_run(tmp_path):
    """In turn: a worker, the driver alone, and the driver with its whole Ray."""
    lake, out, rng = str(tmp_path / "lake"), str(tmp_path / "out"), random.Random(0)
    contents = [*map(png, helpers.WORDS), b"damaged"]
    for number in range(9000):
        files.write_bytes(f"{lake}/{number % 10}/{number}.png", contents[number % 7])

    def start():
        job, known = psutil.Popen([helpers.SPOT, "score", lake, out], env=helpers.environment()), files.list_tables(out)
        helpers.eventually(lambda: files.list_tables(out) != known, 120)
        return job

    job, orphans = None, []
    for kill in range(20):
        job = job or start()
        time.sleep(rng.uniform(0, 2.5))
        assert job.poll() is None
        if kill % 3 == 0:
            helpers.eventually(lambda job=job: workers_of(job), 30)
            victims = [rng.choice(workers_of(job))]
        else:
            family = job.children(recursive=True)
            victims = [job, *family] if kill % 3 == 1 else [job]
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        if kill % 3:
            job.wait()
            orphans += family
            job = None
        rows_by_name(lake, out)
    assert helpers.spot("score", lake, out).returncode == helpers.spot("score", lake, tmp_path / "calm").returncode == 0
    for orphan in orphans:
        with suppress(psutil.NoSuchProcess):
            orphan.kill()
    assert len(rows := rows_by_name(lake, out)) == 9000 and rows == rows_by_name(lake, str(tmp_path / "calm"))


@pytest.mark.long
@pytest.mark.parametrize(("name", "count"), [("long.pdf", 2000), ("shard.tar.gz", 3000)])
def test_a_job_killed_inside_a_container_does_only_the_rest(tmp_path, name, count):
    members = ((f"{number}.png", content) for number, content in enumerate([png("EXIT")] * count))
    (lake := tmp_path / name).write_bytes(document(["EXIT"] * count) if "pdf" in name else archive(name, members))
    out, environment = str(tmp_path / "out"), helpers.environment(TMPDIR=(temporary := tempfile.mkdtemp()))
    job = psutil.Popen([helpers.SPOT, "score", lake, out], env=environment)
    helpers.eventually(lambda: len(files.list_tables(out)) > 1, 120)
    for victim in [job, *job.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    job.wait()
    left = count - len(rows_by_name(tmp_path, out))
    assert left and f"Read now: {left:,}," in helpers.spot("score", lake, out, env=environment).stdout
    assert [row["text"] for row in rows_by_name(tmp_path, out).values()] == ["EXIT"] * count
    assert not [name for name in os.listdir(temporary) if name.startswith(("spot", "ray"))]
    shutil.rmtree(temporary)


def workers_of(job):
    return [one for one in job.children(recursive=True) if "MapWorker" in "".join(one.cmdline()[:1])]


def test_a_lake_of_every_mode_name_and_fault_gets_one_schema(tmp_path):
    """Blank images come first, so that the first file has neither words nor errors."""
    (lake := tmp_path / "lake").mkdir()
    picture, names = sign({(200, 100): "EXIT"})[0], ["caf\u00e9", "cafe\u0301", "市场", "🙂"]
    for number in range(20):
        Image.new("RGB", (40 + number, 30), "white").save(lake / f"{number}.png")
    (later := lake / "z").mkdir()
    for name, mode in zip(names, ("1", "L", "RGB", "RGBA"), strict=True):
        picture.convert(mode, dither=Image.Dither.NONE).save(later / f"{name}.png")
    for name, content in {
        "half.jpg": images.encode(np.asarray(picture))[:1500],
        "empty.jpg": b"",
        "page.jpg": b"<html>",
    }.items():
        (later / name).write_bytes(content)
    assert score(str(lake), str(tmp_path / "out")).errors == 3
    rows = rows_by_name(str(lake), str(tmp_path / "out"))
    assert len(rows) == 27 and [rows[f"z/{name}.png"]["text"] for name in names] == ["EXIT"] * 4
    assert rows["0.png"]["words"] == [] and len({row["error"] for row in rows.values()}) == 4
