"""What a job does with the rows that it finds. The worker's own code reads here, in this process and without Ray."""

import dataclasses
import json
import os
import shutil

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotting import RESULT_SCHEMA, Result, SpotError, Spotter
from spotting.io import files, sources
from spotting.models.folder import CONFIG, ModelFolder, config_file
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.scoring import done, job, store, worker
from spotting_pipelines.scoring import score as scoring
from spotting_pipelines.scoring.score import score
from tests.containers import archive, document, picture

IMAGE = picture("EXIT")


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def workers(monkeypatch, spotter):
    """Set `chunks_left` to stop a job midway."""

    class Workers:
        chunks_left = -1

    def in_process(self, chunks, fleet, read):
        reader = Spotter(spotter.config, self._writer._provenance.model, lambda _: spotter._engine(1))
        for chunk in chunks:
            if not Workers.chunks_left:
                Workers.chunks_left = -1
                raise Killed
            Workers.chunks_left -= 1
            self._add(chunk, read(reader, chunk))
        return []

    monkeypatch.setattr(job.Job, "_pass", in_process)
    monkeypatch.setattr(job.Job, "_fit_fleet", lambda self, _: setattr(self, "workers", 1))
    monkeypatch.setattr(job, "_SMALLEST_CHUNK", 2)
    monkeypatch.setattr(scoring, "_tracked", lambda scored, _: scored)
    return Workers


@pytest.fixture
def lake(tmp_path):
    for name in ("a.png", "deep/b.png", "deep/c.png"):
        files.write_bytes(f"{tmp_path}/lake/{name}", IMAGE)
    return str(tmp_path / "lake")


@pytest.fixture
def out(tmp_path):
    return str(tmp_path / "out")


def rows(out, *columns):
    return pl.scan_parquet(f"{out}/*.parquet").sort("path").select(*columns).collect().rows()


def names(out, lake):
    return [path.removeprefix(lake) for (path,) in rows(out, "path")]


def container(name, count):
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"image": [IMAGE] * count}), buffer := pa.BufferOutputStream())
        return buffer.getvalue().to_pybytes()
    if name.endswith((".pdf", ".tif", "bare")):
        return document(["EXIT"] * count, "TIFF" if name.endswith("tif") else "PDF")
    return archive(name, [(f"{number}.png", IMAGE) for number in range(count)])


@pytest.mark.parametrize("name", ["a.pdf", "a.tif", "a.zip", "a.tar", "a.tar.gz", "a.parquet"])
def test_a_container_is_resumed_then_left_alone_then_replaced(tmp_path, out, workers, monkeypatch, name):
    files.write_bytes(lake := f"{tmp_path}/{name}", container(name, 5))
    workers.chunks_left = 1
    with pytest.raises(Killed):
        score(lake, out)
    assert (score(lake, out).read, rows(out, "text")) == (3, [("EXIT",)] * 5)
    with monkeypatch.context() as patch:
        patch.setattr(files, "open_file", None)
        assert ((again := score(lake, out)).read, again.images) == (0, 5)
    shutil.rmtree(f"{out}/_meta")
    assert score(lake, out).read == 0
    os.remove(files.list_tables(out)[0])
    assert score(lake, out).read and len(rows(out, "path")) == 5

    files.write_bytes(lake, container(name, 2))
    assert score(lake, out).read == 2 and rows(out, "version") == [(files.describe(lake).version,)] * 2
    files.write_bytes(f"{tmp_path}/other.png", IMAGE)
    files.write_bytes(lake, b"damaged")
    if not name.endswith(".parquet"):
        assert score(lake, out).errors == 1 and names(out, lake) == [""] and score(lake, out).read == 0
        files.write_bytes(lake, container(name, 2))
        assert score(lake, out).read == 2 and rows(out, "error") == [(None,)] * 2


def test_documents_that_only_a_worker_sees_get_their_pages_once(lake, out):
    files.write_bytes(f"{lake}/bare", container("bare", 3))
    files.write_bytes(f"{lake}/a.tar", archive("a.tar", [("a.pdf", container("a.pdf", 2))]))
    assert ((first := score(lake, out)).read, first.images) == (8, 8)
    assert ((again := score(lake, out)).read, again.images) == (0, 8)
    files.write_bytes(f"{lake}/bare", IMAGE)
    score(lake, out)
    assert names(out, lake)[1:4] == ["/a.tar#a.pdf#page=1", "/a.tar#a.pdf#page=2", "/bare"]
    assert len(names(out, lake)) == 6


def test_a_cut_tar_keeps_its_members_beside_its_error(tmp_path, out):
    whole = container("a.tar", 4)
    files.write_bytes(lake := f"{tmp_path}/a.tar", whole[: whole.index(b"3.png") + 600])
    assert ((first := score(lake, out)).read, first.errors) == (4, 1) and score(lake, out).read == 0
    assert score(lake, out, retry_errors=True).read == 1
    assert names(out, lake) == ["", "#0.png", "#1.png", "#2.png"]


def test_a_remote_tar_is_fetched_once(bucket, out, monkeypatch):
    noise = np.random.default_rng(0).bytes(3 * 2**20)
    content = archive("a.tar.gz", [("a.png", IMAGE), ("a.bin", noise), ("b.png", IMAGE)])
    files.write_bytes(lake := f"{bucket}/a.tar.gz", content)
    fs, _ = files.resolve(lake)
    cat, sizes = fs.cat_file, []
    monkeypatch.setattr(fs, "cat_file", lambda *path, **span: sizes.append(len(got := cat(*path, **span))) or got)
    assert score(lake, out).read == 2 and sum(sizes) == len(content)


def test_a_sample_reaches_into_tars(tmp_path, out):
    files.write_bytes(lake := f"{tmp_path}/a.tar.gz", container("a.tar.gz", 5))
    assert ((first := score(lake, out, sample=2)).read, first.left, first.errors) == (2, 3, 0)
    assert score(lake, out).read == 3


def test_decoders_leave_documents_and_faults_to_the_reader(lake, spotter):
    files.write_bytes(f"{lake}/bare", container("bare", 2))
    files.write_bytes(f"{lake}/cut.png", IMAGE[:99])
    refs = [sources.reference(entry) for entry in files.walk(lake)]
    decoded = worker.decode(refs)
    assert [type(ref.content) for ref in decoded[:3]] == [np.ndarray, type(None), type(None)]
    assert worker.read(spotter, decoded).rows == worker.read(spotter, refs).rows


@pytest.mark.parametrize(
    ("fleet", "seconds_each", "largest"), [(Fleet(), 1e-4, 1000), (Fleet(), 0.01, 200), (Fleet(batch_size=50), 0, 50)]
)
def test_fast_workers_get_larger_chunks(tmp_path, out, monkeypatch, fleet, seconds_each, largest):
    sizes = []

    def answer(spotter, refs):
        sizes.append(len(refs))
        table = worker.as_table([Result(ref.path, spotter.model) for ref in refs])
        return worker.Read(table, list(range(len(refs))), [], seconds_each * len(refs))

    monkeypatch.setattr(worker, "read", answer)
    (lake := tmp_path / "lake.txt").write_text("\n".join(f"{number}.png" for number in range(6000)))
    assert score(str(lake), out, fleet=fleet).read == 6000 and max(sizes) == pytest.approx(largest, abs=1)


def test_paths_that_share_a_hash_are_kept_apart(lake, out, monkeypatch):
    monkeypatch.setattr(done, "_key", lambda paths: np.zeros(len(paths), np.uint64))
    files.write_bytes(f"{lake}/a.png", b"damaged")
    score(lake, out)
    before = files.list_tables(out)
    files.write_bytes(f"{lake}/deep/b.png", picture("OPEN"))
    assert (score(lake, out).read, score(lake, out, retry_errors=True).read) == (1, 1)
    assert rows(out, "text") == [("",), ("OPEN",), ("EXIT",)] and files.list_tables(out) == before


def as_stored_by_0_3(out, model="glass-fast@fd3258dd91cf"):
    shutil.rmtree(f"{out}/_meta")
    for path in files.list_tables(out):
        table = pq.read_table(path).drop_columns("unread")
        pq.write_table(table.set_column(6, "model", [[model] * len(table)]), path)


def test_an_older_folder_goes_on_opens_whole_and_is_rescored_with_no_gap(lake, out, workers, spotter):
    score(lake, out)
    as_stored_by_0_3(out)
    files.write_bytes(f"{lake}/new.png", IMAGE)
    assert ((second := score(lake, out)).read, second.older) == (1, 3)
    unread = [None, None, None, []]
    assert rows(out, "unread") == [(one,) for one in unread]
    assert pq.read_table(out).sort_by("path")["unread"].to_pylist() == unread
    assert duckdb.sql(f"select unread from '{out}/*.parquet' order by path").fetchall() == rows(out, "unread")

    workers.chunks_left = 1
    with pytest.raises(Killed):
        score(lake, out, rescore=True)
    assert rows(out, "text") == [("EXIT",)] * 4 and score(lake, out).older == 1
    assert ((last := score(lake, out, rescore=True)).read, last.older) == (1, 0)
    assert rows(out, "model") == [(spotter.model,)] * 4


def test_a_later_release_knows_the_shipped_model_from_the_manifest(lake, out, spotter):
    score(lake, out)
    manifest = json.loads(files.read_bytes(f"{out}/_meta/manifest.json"))
    assert manifest["shipped"] == {spotter.model.partition(".")[0]: "glass-fast"}
    as_stored_by_0_3(out, "glass-fast@0123456789ab.01234567")
    with pytest.raises(SpotError, match=r"holds results of glass-fast@0123.*--rescore"):
        score(lake, out)
    manifest["shipped"] = {"glass-fast@0123456789ab": "glass-fast"}
    files.write_bytes(f"{out}/_meta/manifest.json", json.dumps(manifest).encode())
    assert score(lake, out).older == 3


def test_an_older_error_row_of_a_container_gives_way_to_its_pages(tmp_path, out):
    files.write_bytes(lake := f"{tmp_path}/fax.tif", container("fax.tif", 2))
    failed = worker.failed(sources.reference(lake), "glass-fast@fd3258dd91cf", "a TIFF file of several pages")
    os.mkdir(out)
    pq.write_table(failed.rows.drop_columns("unread"), f"{out}/part-0.parquet")
    assert score(lake, out).older == 0 and names(out, lake) == ["#page=1", "#page=2"]


def test_a_rescore_drops_older_error_rows_of_macos_attributes(lake, out):
    files.write_bytes(f"{lake}/._a.png", b"attributes")
    files.write_bytes(f"{lake}/list.txt", b"._a.png\na.png")
    score(f"{lake}/list.txt", out)
    score(lake, out)
    as_stored_by_0_3(out)
    assert score(lake, out).older == 4
    assert score(lake, out, rescore=True).older == 0 and names(out, lake) == ["/a.png", "/deep/b.png", "/deep/c.png"]


@pytest.mark.parametrize("change", ["model", "options"])
def test_another_model_or_options_need_rescore_until_it_is_done(lake, out, workers, monkeypatch, change):
    monkeypatch.setattr(store, "_MAX_FILE_ROWS", 0)
    shipped = ModelFolder.find("glass-fast")
    config = config_file(dataclasses.replace(shipped.config, min_score=0.01))
    other = {"model": str(ModelFolder.from_files(shipped.contents() | {CONFIG: config}).path)}
    other = other if change == "model" else {"size": 640}
    files.write_bytes(f"{lake}/deep/gone.png", IMAGE)
    with monkeypatch.context() as patch:
        patch.setattr(job, "_SMALLEST_CHUNK", 8)
        score(lake, out)
    os.remove(f"{lake}/deep/gone.png")
    workers.chunks_left = 1
    with pytest.raises(Killed):
        score(lake, out, rescore=True, **other)
    for arguments in ({}, other):
        with pytest.raises(SpotError, match="--rescore"):
            score(lake, out, **arguments)
    assert score(lake, out, rescore=True, **other).read == 1
    assert ((last := score(lake, out, **other)).read, last.older) == (0, 1)
    with pytest.raises(SpotError, match="--rescore"):
        score(lake, out)


@pytest.mark.parametrize(
    ("first", "second"), [("lake", "link"), ("link", "lake"), ("lake", "link/deep"), ("lake", "link/**/*.png")]
)
def test_a_link_is_the_same_lake(lake, out, tmp_path, first, second):
    os.symlink(lake, tmp_path / "link")
    score(f"{tmp_path}/{first}", out)
    assert score(f"{tmp_path}/{second}", out).read == 0
    assert names(out, f"{tmp_path}/{first}") == ["/a.png", "/deep/b.png", "/deep/c.png"]


def test_a_folder_that_was_scored_through_a_link_is_part_of_its_parent(lake, out, tmp_path):
    os.symlink(f"{lake}/deep", tmp_path / "link")
    score(f"{tmp_path}/link", out)
    assert score(lake, out).read == 1 and names(out, lake) == ["/a.png", "/deep/b.png", "/deep/c.png"]


@pytest.mark.parametrize("place", ["moved", "lake/2026"])
def test_a_moved_lake_is_refused_with_the_way_on(lake, out, tmp_path, place):
    files.write_bytes(f"{lake}/z.zip", container("z.zip", 2))
    score(lake, out)
    os.rename(lake, tmp_path / "aside")
    os.renames(tmp_path / "aside", moved := f"{tmp_path}/{place}")
    with pytest.raises(SpotError, match=f"--moved-from {lake} "):
        score(moved, out)
    assert score(moved, out, moved_from=lake).read == score(moved, out, moved_from=lake).read == 0
    assert names(out, moved) == ["/a.png", "/deep/b.png", "/deep/c.png", "/z.zip#0.png", "/z.zip#1.png"]


def test_two_lakes_may_share_a_folder(lake, out):
    score(lake, out)
    assert score(shutil.copytree(lake, f"{lake}-2"), out).read == 3 and len(rows(out, "path")) == 6


def test_results_inside_a_parquet_lake_resume_and_keep_its_columns(tmp_path):
    (lake := tmp_path / "lake").mkdir()
    columns = {
        "image": [IMAGE, container("bare", 2), IMAGE],
        "text": list("abc"),
        "shot": pa.array([1, 2, 3], "date32"),
    }
    pq.write_table(pa.table(columns), lake / "one.parquet", row_group_size=2)
    out, keep = f"{lake}/results", ["text", "shot"]
    assert (score(str(lake), out, keep=keep).read, score(str(lake), out, keep=keep).read) == (4, 0)
    assert rows(out, "text", "lake_text", pl.col("shot").dt.day()) == [
        ("EXIT", text, day) for text, day in zip("abbc", (2, 3, 3, 4), strict=True)
    ]
    assert score(str(lake), f"{tmp_path}/plain").read == 4
    assert pq.read_schema(files.list_tables(f"{tmp_path}/plain")[0]).equals(RESULT_SCHEMA)
    with pytest.raises(SpotError, match=r"no column absent to keep \(image, text, shot\)"):
        score(str(lake), out + "-2", keep=["absent"])


def test_a_table_of_paths_keeps_its_columns(lake, out):
    files.write_bytes(f"{lake}/b.pdf", container("b.pdf", 2))
    pq.write_table(pa.table({"path": ["b.pdf", None, "a.png"], "id": [7, 8, 9]}), f"{lake}/index.parquet")
    score(f"{lake}/index.parquet", out, keep=["id"])
    assert rows(out, "id") == [(9,), (7,), (7,)]


def test_a_job_that_finds_no_image_says_what_it_found(tmp_path, out):
    files.write_bytes(f"{tmp_path}/lake/a.docx", b"x")
    files.write_bytes(f"{tmp_path}/lake/a.tar", archive("a.tar", [("1.json", b"x"), ("2.json", b"x")]))
    with pytest.raises(SpotError, match=r"holds no images; it has 3 other files \(2 .json, 1 .docx\)"):
        score(f"{tmp_path}/lake", out)
    files.write_bytes(f"{tmp_path}/bare/LICENSE", b"x")
    for _ in range(2):
        with pytest.raises(SpotError, match="1 in no known format"):
            score(f"{tmp_path}/bare", out)


def test_a_job_clears_what_a_kill_left(lake, out, tmp_path, monkeypatch):
    files.write_bytes(f"{out}/_meta/half.tmp", b"")
    files.write_bytes(f"{tmp_path}/spot-killed/.claimed", b"")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    score(lake, out)
    assert os.listdir(f"{out}/_meta") == ["manifest.json"] and not (tmp_path / "spot-killed").exists()
