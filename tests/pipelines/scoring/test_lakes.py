"""Listing, planning and committing, which need no Ray."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError
from s3fs.errors import translate_boto_error

from spotting import Result, SpotError
from spotting.io import files
from spotting.io.files import Entry
from spotting_pipelines.scoring import store as results
from spotting_pipelines.scoring import worker
from spotting_pipelines.scoring.lakes import Lake, content_of, entry_of
from spotting_pipelines.scoring.plan import Plan

NAMES = ["a;b#c?d%20e+f&g [1].png", "x::y/ é.JPG", "x::y/deep/e\u0301.png", "no extension"]


@pytest.fixture
def lake(store):
    for name in [*NAMES, "notes.md"]:
        files.write_bytes(f"{store}/lake [1]/{name}", name.encode())
    return f"{store}/lake [1]"


def contents(location, **options):
    entries = list(Lake(location, "/nowhere", **options))
    return sorted(fetched.image.decode() if fetched.image else fetched.error for fetched in worker.fetch(entries))


def write_parquet(location, **columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), row_group_size=2)
    files.write_bytes(location, buffer.getvalue())


def test_a_folder_and_globs(lake):
    assert contents(lake) == sorted(NAMES)
    assert contents(f"{lake}/*.png") == [NAMES[0]]
    assert contents(f"{lake}/**/*.png") == sorted(NAMES[::2])
    assert contents(f"{lake}/x*") == sorted(NAMES[1:3])


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_list_gives_each_path_once(lake, encoding, ending):
    lines = [NAMES[0], f"{lake}/{NAMES[0]}", "", f"{NAMES[1]} ", "gone.png"]
    files.write_bytes(f"{lake}/list.txt", ending.join(lines).encode(encoding))
    assert contents(f"{lake}/list.txt") == sorted([*NAMES[:2], "no such file"])


def test_a_list_in_another_encoding_is_refused_by_name(tmp_path):
    (tmp_path / "list.txt").write_text("a.png", "utf-16")
    with pytest.raises(SpotError, match=r"list\.txt.*UTF-8"):
        contents(str(tmp_path / "list.txt"))


def test_parquet_with_images_or_paths(lake, store):
    write_parquet(f"{store}/tables/one.parquet", id=["a", "a", "b/c"], image=[b"1", b"2", b"3"])
    write_parquet(f"{store}/tables/two.parquet", image=[{"bytes": b"4", "path": "x"}])
    files.write_bytes(f"{store}/tables/_SUCCESS", b"")
    assert contents(f"{store}/tables") == ["1", "2", "3", "4"]
    last = list(Lake(f"{store}/tables/one.parquet", "/nowhere"))[-1]
    assert last.path == f"{store}/tables/one.parquet#2/b/c" and content_of(entry_of(last.path)) == b"3"

    write_parquet(f"{store}/paths.parquet", file=[f"{lake}/{NAMES[1]}", None])
    assert contents(f"{store}/paths.parquet", column="file") == [NAMES[1]]
    with pytest.raises(SpotError, match=r"--column \(file\)"):
        contents(f"{store}/paths.parquet")


def test_a_listing_of_several_pages(bucket, monkeypatch):
    fs, _ = files.resolve(bucket)
    for number in range(5):
        files.write_bytes(f"{bucket}/{number}.png", b"x")
    call = fs.call_s3
    monkeypatch.setattr(fs, "call_s3", lambda method, **request: call(method, MaxKeys=2, **request))
    assert [entry.relative for entry in files.walk(bucket)] == [f"{number}.png" for number in range(5)]


def commit(out, rows, homes=None):
    table = worker.as_table([Result(path, "m", version, error=error) for path, version, error in rows])
    results.Writer(out, {}, lambda: None).add(table, homes or {})


@pytest.mark.parametrize("collides", [False, True])
def test_changed_rows_and_retried_errors_are_replaced_where_they_lie(tmp_path, monkeypatch, collides):
    if collides:
        hashes = results._hashes
        monkeypatch.setattr(results, "_hashes", lambda *series: (hashes(*series)[0] * 0, hashes(*series)[1]))
    commit(out := str(tmp_path), [("same", "1", None), ("changed", "1", None)])
    commit(out, [("broken", "1", "damaged")])
    before = files.list_tables(out)
    entries = [Entry(path, "", version, 1) for path, version in {"same": "1", "changed": "2", "broken": "1"}.items()]
    assert results.Done(out, "m", {}, False).missing(entries)[0] == entries[1:2]
    missing, homes = results.Done(out, "m", {}, True).missing(entries)
    commit(out, [(entry.path, entry.version, None) for entry in missing], homes)
    rows = pq.read_table(out, columns=["path", "version", "error"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == sorted((one.path, one.version, None) for one in entries)
    assert files.list_tables(out) == before


def test_a_sample_is_drawn_from_the_whole_listing(tmp_path):
    plan = Plan((Entry(str(number), "", "1", 1) for number in range(5500)), results.Done(str(tmp_path), "m", {}, False))
    drawn = {int(entry.path) for entry in plan.sample(300).entries}
    assert len(drawn) == 300 and {number // 1000 for number in drawn} == set(range(6)) and plan.missing == 5500


def refusal(status, code):
    answer = {"Error": {"Code": code, "Message": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate_boto_error(ClientError(answer, "GetObject"))


def fetch_with(monkeypatch, faults):
    def read(location):
        if waiting := faults.get(location):
            raise waiting.pop()
        return b"image"

    monkeypatch.setattr(files, "read_bytes", read)
    monkeypatch.setattr("time.sleep", lambda _: None)
    return [one.error for one in worker.fetch([Entry(f"s3://b/{name}", name, "1", 5) for name in "ab"])]


def test_passing_faults_are_waited_out(monkeypatch):
    faults = [refusal(503, "SlowDown"), refusal(500, "InternalError"), EndpointConnectionError(endpoint_url="x")]
    assert fetch_with(monkeypatch, {"s3://b/a": faults}) == [None, None]


def test_one_denied_object_is_an_error_row_but_wrong_keys_stop_the_job(monkeypatch):
    assert fetch_with(monkeypatch, {"s3://b/a": [refusal(403, "AccessDenied")]}) == [
        "access denied: AccessDenied",
        None,
    ]
    with pytest.raises(SpotError, match="InvalidAccessKeyId"):
        fetch_with(monkeypatch, {"s3://b/a": [refusal(403, "InvalidAccessKeyId")]})


def test_files_that_no_worker_reaches_get_error_rows_only_if_they_are_at_fault(tmp_path, monkeypatch):
    (tmp_path / "here.png").write_bytes(b"x")
    (tmp_path / "dangling.png").symlink_to(tmp_path / "gone")
    dangling, here = files.walk(str(tmp_path))
    worker.require_access(dangling, False)
    with pytest.raises(SpotError, match="each node needs the lake"):
        worker.require_access(here, True)
    fetch_with(monkeypatch, {"s3://b/c": [refusal(403, "AccessDenied")] * 2})
    worker.require_access(denied := Entry("s3://b/c", "c", "1", 5), True)
    with pytest.raises(SpotError, match="like every file so far"):
        worker.require_access(denied, False)
