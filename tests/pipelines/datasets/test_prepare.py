import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotting import SpotError
from spotting.data.labels.items import Source
from spotting.data.scenes import Scene
from spotting.data.shards import MANIFEST, REJECTS, Shards
from spotting.io import archives, files, tables
from spotting.text.scripts import PRINTABLE_ASCII
from spotting_pipelines.datasets.inspect import sample_picture, summarise
from spotting_pipelines.datasets.prepare import prepare
from spotting_pipelines.datasets.synth import synth
from tests.helpers import numbered_sign, spot, write_icdar


def test_icdar_keeps_bytes_splits_and_labels(tmp_path, store):
    write_icdar(tmp_path / "set/training", 3)
    write_icdar(tmp_path / "set/test_images", 2)
    for entry in files.walk(str(tmp_path / "set")):
        files.write_bytes(f"{store}/set/{entry.relative}", files.read_bytes(entry.path))
    manifest = prepare("icdar", f"{store}/set", f"{store}/out")
    assert (manifest["splits"], manifest["words"]) == ({"test": 2, "train": 3}, 10)
    rows = {row["id"]: row for row in Shards.open(f"{store}/out").split("train").rows()}
    row = rows["training/img_0.jpg"]
    assert row["image"] == (tmp_path / "set/training/img_0.jpg").read_bytes()
    assert (row["width"], row["height"], [word["text"] for word in row["words"]]) == (400, 200, ["MARKET", "EXIT"])


def test_bad_files_are_rejected_by_name_and_cost_nothing_else(tmp_path):
    source = write_icdar(tmp_path / "set", 6)
    (source / "img_0.jpg").write_bytes(b"")
    (source / "gt_img_1.txt").unlink()
    (source / "gt_img_2.txt").write_text("0,0,9,0,9,9,0,9,good\n0,0,x,0,9,9,0,9,bad")
    prepare("icdar", str(source), str(tmp_path / "out"), split="val")
    frame = pl.read_parquet(tmp_path / "out/*.parquet")
    assert sorted(frame["id"]) == [f"img_{number}.jpg" for number in (2, 3, 4, 5)]
    assert pq.read_schema(tmp_path / "out/val-00000.parquet").equals(tables.SHARD_SCHEMA)
    assert set(pl.read_parquet(tmp_path / "out" / REJECTS).rows()) == {
        ("image", str(source / "img_0.jpg"), None, "the file is empty"),
        ("image", str(source / "img_1.jpg"), None, "no label file"),
        ("label", str(source / "gt_img_2.txt"), 2, "a coordinate is not a number"),
    }
    shards = Shards.open(str(tmp_path / "out"))
    summary = summarise(shards, "")
    assert summary["splits"] == [{"split": "val", "images": 4, "words": 7, "ignored_words": 0}]
    assert [reject["count"] for reject in summary["rejects"]] == [1, 1, 1]
    assert sample_picture(shards, 2).size == (1608, 404)


def test_a_source_in_another_format_fails(tmp_path):
    source = write_icdar(tmp_path / "set", 2)
    for labels in source.glob("*.txt"):
        labels.write_text("0 0.5 0.5 0.2 0.1\n")
    with pytest.raises(SpotError, match=r"2 of 2 labels were rejected.*line 1"):
        prepare("icdar", str(source), str(tmp_path / "out"))
    assert not files.list_tables(str(tmp_path / "out"))


def test_half_written_shards_are_refused_and_then_resumed(tmp_path):
    write_icdar(tmp_path / "set/train", 2)
    write_icdar(tmp_path / "set/test", 2)
    source, out = str(tmp_path / "set"), tmp_path / "out"
    whole, written = prepare("icdar", source, str(out)), (out / "test-00000.parquet").stat().st_mtime_ns
    (out / "train-00000.parquet").unlink()
    with pytest.raises(SpotError, match="holds 2 images, but its manifest lists 4"):
        Shards.open(str(out))
    (out / MANIFEST).unlink()
    with pytest.raises(SpotError, match="partly written"):
        Shards.open(str(out))
    assert prepare("icdar", source, str(out)) == whole == json.loads((out / MANIFEST).read_text())
    assert (out / "test-00000.parquet").stat().st_mtime_ns == written
    with pytest.raises(SpotError, match="already holds other data"):
        prepare("icdar", f"{source}/train", str(out))


def test_synth_is_seeded_and_gives_character_boxes(tmp_path):
    outs = [str(tmp_path / name) for name in "abc"]
    for out, split in zip(outs, ("train", "train", "test"), strict=True):
        synth(out, 5, size=(320, 256), split=split)
    first, second, third = (pl.read_parquet(f"{out}/*.parquet") for out in outs)
    assert Shards.open(outs[0]).identity == Shards.open(outs[1]).identity and first.equals(second)
    assert not set(first["image"]) & set(third["image"])
    words = [word for row in first.to_dicts() for word in row["words"]]
    assert words and all(len(word["chars"]) == len(word["text"]) for word in words)


def test_icdar_2015_has_its_published_counts(shared_data, tmp_path):
    images, labels = (str(shared_data / "icdar2015" / name) for name in ("test_images", "test_gt"))
    manifest = prepare("icdar", images, str(tmp_path), labels=labels)
    assert (manifest["splits"], manifest["words"], manifest["ignored_words"]) == ({"test": 500}, 2077, 3153)


def test_archives_prepare_as_their_folders_do_and_leave_nothing_behind(tmp_path, store):
    source = write_icdar(tmp_path / "val", 3)
    expected = prepare("icdar", str(source), str(tmp_path / "plain"))
    for kind in ("zip", "xztar"):
        archive = Path(shutil.make_archive(str(source), kind, source))
        files.write_bytes(location := f"{store}/{archive.name}", archive.read_bytes())
        manifest = prepare("icdar", location, out := f"{store}/{kind}")
        assert (manifest["content"], manifest["splits"]) == (expected["content"], {"val": 3})
        assert prepare("icdar", location, out) == manifest
        assert not any("unpacked" in entry.relative for entry in files.walk(out))


def test_inspect_finds_leaks_and_unknown_characters(shards):
    summary = summarise(Shards.open(shards), PRINTABLE_ASCII.replace("X", ""))
    assert summary["outside_charset"] == [{"character": "X", "count": 12}]
    assert [leak["splits"] for leak in summary["in_several_splits"]] == [["test", "train", "val"]] * 4
    assert {row["measure"]: (row["least"], row["most"]) for row in summary["words"]}["length"] == (4, 7)


def test_inspect_prints_no_escape_code_or_line_break_of_a_name_or_label(tmp_path):
    source = write_icdar(tmp_path / "set", 2)
    (source / "gt_img_0.txt").write_text("0,0,9,0,9,9,0,9,\x1b[2J")
    (source / "img_1.jpg").rename(source / "two\nlines\x1b[31m.jpg")
    prepare("icdar", str(source), str(tmp_path / "out"))
    said = spot("inspect", tmp_path / "out").stdout
    assert "\x1b" not in said and r"two\nlines\x1b[31m.jpg" in said


def test_results_of_pages_and_members_become_labels(tmp_path, spotter):
    (lake := tmp_path / "lake").mkdir()
    for name in ("scan.pdf", "fax.tif"):
        signs = [numbered_sign(number)[0] for number in range(2)]
        signs[0].save(lake / name, save_all=True, append_images=signs[1:])
    numbered_sign(1)[0].save(photo := tmp_path / "photo.jpg")
    with tarfile.open(lake / "shard.tar.gz", "w:gz") as tar, zipfile.ZipFile(lake / "set.zip", "w") as zipped:
        for file in (photo, lake / "scan.pdf"):
            tar.add(file, f"in/{file.name}")
        zipped.write(photo, "in/photo.jpg")
    results = {result.path: result for result in spotter.read_many(sorted(lake.iterdir()))}
    table = pa.Table.from_pylist([result.to_row() for result in results.values()], tables.RESULT_SCHEMA)
    tables.write_table(str(tmp_path / "results/part.parquet"), table)

    manifest = prepare("results", str(lake), str(tmp_path / "out"), labels=str(tmp_path / "results"))
    assert (manifest["images"], manifest["words"], manifest["rejected_images"]) == (8, 16, 0)
    for row in Shards.open(str(tmp_path / "out")).split("train").rows():
        scene = Scene.from_row(row)
        for label, word in zip(scene.labels, spotter.read(scene.image).words, strict=True):
            assert label.text == word.text and np.allclose(label.polygon.mean(0), np.mean(word.polygon, 0), atol=2)
        assert f"{lake}/{row['id']}" in results
    assert not (tmp_path / "out/_meta/unpacked").exists()

    source = Source(archives.unpacked(str(lake / "shard.tar.gz"), str(tmp_path / "staging")))
    assert source.find("/elsewhere/shard.tar.gz#in/scan.pdf#page=2").relative == "in/scan.pdf#page=2"
