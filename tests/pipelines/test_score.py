import dataclasses
import io
import json

import pyarrow.parquet as pq
import pytest

from pipelines import tracking
from pipelines.evaluate import evaluate
from pipelines.score import score
from spotting import SpotError, files, tables
from spotting.models.folder import CONFIG, ModelFolder, config_file
from spotting.shards import Shards
from tests.helpers import sign

NAMES = ["a;b#c?d%20e+f&g [1].png", "深い/фото 🙂.PNG", "no extension"]


def png(text: str) -> bytes:
    sign({(200, 100): text})[0].save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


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
    }
    for name, content in contents.items():
        files.write_bytes(f"{lake}/{name}", content)
    first, rows = score(lake, out), rows_by_name(lake, out)
    assert (first.images, first.read, first.errors, first.skipped_files) == (5, 5, 1, 1)
    assert [rows[name] for name in NAMES] == [spotter.read(f"{lake}/{name}").to_row() for name in NAMES]
    assert rows[NAMES[0]]["text"] == "MARKET"
    assert (rows["blank.png"]["words"], rows["blank.png"]["error"]) == ([], None)
    assert "damaged" in rows["cut.png"]["error"]

    assert score(lake, out).read == 0
    files.write_bytes(f"{lake}/cut.png", png("Bakery"))
    files.write_bytes(f"{lake}/new.png", png("EXIT"))
    assert score(lake, out).read == 2
    rows = rows_by_name(lake, out)
    assert (len(rows), rows["cut.png"]["text"], rows["new.png"]["text"]) == (6, "Bakery", "EXIT")

    shipped = ModelFolder.find("glass-fast")
    other = ModelFolder.from_files(
        shipped.contents() | {CONFIG: config_file(dataclasses.replace(shipped.config, min_score=0.99))}
    )
    with pytest.raises(SpotError, match="holds results of glass-fast@"):
        score(lake, out, str(other.path))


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
