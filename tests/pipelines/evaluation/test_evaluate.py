import io
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from spotting import SpotError
from spotting.data.scenes import shard_row
from spotting.io import tables
from spotting_pipelines.datasets.prepare import prepare
from spotting_pipelines.evaluation.evaluate import evaluate
from spotting_pipelines.evaluation.predictions import predictions_for
from tests.helpers import numbered_sign, sign, write_shards


def json_lines(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_pictures_whose_truth_is_only_their_text(tmp_path):
    for number in (0, 1):
        numbered_sign(number)[0].save(tmp_path / f"{number}.png")
    (tmp_path / "truth.json").write_text(json.dumps({"0.png": "market,\nExit", "1.png": "Bakery Coffees"}))
    prepare("transcripts", str(tmp_path), shards := str(tmp_path / "shards"), split="test")
    figures = evaluate(shards)
    assert (figures["text"]["tokens"]["hmean"], figures["strings"]) == (75, [])
    assert figures["text"]["character_accuracy"] == round(100 * 22 / 24, 2)
    report = Path(figures["report"]).read_text("utf-8")
    assert shards in report and "glass-fast" in report and report.count("<details") == 2


def test_predictions_refer_to_the_viewed_picture_and_benchmark_labels_to_the_stored_one(tmp_path):
    picture, [label] = sign({(100, 50): "EXIT"})
    (exif := Image.Exif())[0x0112] = 3
    picture.save(file := io.BytesIO(), "JPEG", exif=exif)
    rows = [shard_row(id, "icdar", "test", file.getvalue(), [label], picture.size) for id in ("a.jpg", "b.jpg")]
    tables.write_table(str(tmp_path / "test.parquet"), pa.Table.from_pylist(rows, tables.SHARD_SCHEMA))
    word = {"text": "EXIT", "polygon": np.subtract(picture.size, label.polygon).tolist()}
    figures = evaluate(str(tmp_path), predictions=json_lines(tmp_path / "p.jsonl", {"path": "a.jpg", "words": [word]}))
    assert (figures["outcomes"], figures["unpredicted"]) == ({"right": 1, "misread": 0, "missed": 1, "false": 0}, 1)


def test_a_prediction_is_not_taken_from_another_folder(tmp_path):
    rows = [{"path": path, "words": []} for path in ("/x/train/1.jpg", "/x/test/2.jpg")]
    location = json_lines(tmp_path / "p.jsonl", *rows)
    assert list(predictions_for(["test/1.jpg", "test/2.jpg"], location)) == ["test/2.jpg"]
    assert list(predictions_for(["renamed/1.jpg"], location)) == ["renamed/1.jpg"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "`spot evaluate {} --split held-out` for the rows that training leaves out, or `spot evaluate"),
        ({"split": "tset"}, "`spot evaluate {} --split train`"),
        ({"protocol": "icdar"}, "give --protocol standard or"),
        ({"predictions": "p", "rotate": 90}, "leave out --rotate"),
        ({"split": "train", "lexicon": "weak"}, "add --words FILE"),
        ({"split": "train", "words": "list.txt"}, "give --lexicon strong or"),
        ({"split": "train", "predictions": "absent"}, "`spot score IMAGES RESULTS`"),
    ],
)
def test_a_refusal_says_what_to_type(tmp_path, options, advice):
    write_shards(tmp_path, train=20)
    with pytest.raises(SpotError, match=re.escape(advice.format(tmp_path))):
        evaluate(str(tmp_path), **options)


def test_a_prediction_whose_score_is_not_a_number_is_named_by_its_line(tmp_path):
    location = json_lines(tmp_path / "p.jsonl", {"path": "a.jpg", "words": [{"text": "a", "score": np.nan}]})
    with pytest.raises(SpotError, match="line 1: a score is not a finite number"):
        predictions_for(["a.jpg"], location)
