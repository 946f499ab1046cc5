"""Listing, planning and committing, which need no Ray."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError
from fsspec.asyn import sync_wrapper
from s3fs.errors import translate_boto_error

from spotting import SpotError
from spotting.io import files
from spotting.io.containers import ImageRef
from spotting.io.files import Entry
from spotting_pipelines.scoring import worker
from spotting_pipelines.scoring.done import Done
from spotting_pipelines.scoring.lakes import Lake, locate
from spotting_pipelines.scoring.plan import Plan
from spotting_pipelines.scoring.provenance import Provenance
from tests.containers import archive, picture

NAMES = ["a;b#c?d%20e+f&g [1].png", "x::y/ é.JPG", "x::y/deep/e\u0301.png", "no extension"]


@pytest.fixture
def lake(store):
    for name in [*NAMES, "notes.md"]:
        files.write_bytes(f"{store}/lake [1]/{name}", name.encode())
    return f"{store}/lake [1]"


def planned(entries, **options):
    return Plan(entries, Done(Provenance("/nowhere", "m")), lambda *_: None, **options)


def contents(location, **options):
    lake = Lake(location, "/nowhere", **options).open()
    refs = [ref for ref, _ in worker.fetch(list(planned(lake, column=lake.column)))]
    return sorted(
        ref.content.decode("latin-1" if b"PNG" in ref.content else "utf-8") if ref.content else ref.error
        for ref in refs
    )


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
    last = list(planned(Lake(f"{store}/tables/one.parquet", "/nowhere").open()))[-1]
    assert last.path == f"{store}/tables/one.parquet#2/b/c" and locate(last.path).content == b"3"

    write_parquet(f"{store}/paths.parquet", file=[f"{lake}/{NAMES[1]}", None])
    assert contents(f"{store}/paths.parquet", column="file") == [NAMES[1]]
    with pytest.raises(SpotError, match=r"--column \(file\)"):
        contents(f"{store}/paths.parquet")


def test_tables_are_read_whatever_lies_beside_them(store):
    image = picture("EXIT")
    write_parquet(f"{store}/data/one.parquet", jpg=[image, image])
    for name in ("LICENSE", "README.md", ".gitattributes", "data/._one.parquet"):
        files.write_bytes(f"{store}/{name}", b"text")
    assert contents(store) == [image.decode("latin-1")] * 2
    files.write_bytes(f"{store}/data/two.parquet", b"cut short")
    assert contents(store)[0] == "not a whole Parquet file"
    files.write_bytes(f"{store}/banner.png", image)
    write_parquet(f"{store}/metadata.parquet", path=["banner.png"])
    assert contents(store).count(image.decode("latin-1")) == 3


def test_a_prefix_is_listed_once_and_a_page_at_a_time(bucket, monkeypatch):
    fs, _ = files.resolve(bucket)
    for number in range(5):
        files.write_bytes(f"{bucket}/flat/{number}.png", b"x")
    call, listings = fs._call_s3, []

    async def recorded(method, *arguments, **request):
        if method == "list_objects_v2" and "MaxKeys" not in request:
            listings.append(request := request | {"MaxKeys": 2})
        return await call(method, *arguments, **request)

    monkeypatch.setattr(fs, "_call_s3", recorded)
    monkeypatch.setattr(fs, "call_s3", sync_wrapper(recorded, fs))
    monkeypatch.setattr(fs, "_lsdir", None)
    monkeypatch.setattr("spotting_pipelines.scoring.lakes._PEEK", 2)
    lake = Lake(f"{bucket}/flat", "/nowhere").open()
    assert len(listings) == 1
    assert [entry.relative for entry in lake] == [f"{number}.png" for number in range(5)] and len(listings) == 3
    with pytest.raises(SpotError, match="no such file or folder"):
        list(files.walk(f"{bucket}/fla"))


def test_a_glob_within_a_zip_url(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(archive("a.zip", [("one.png", b"1"), ("two.jpg", b"2")]))
    assert contents(f"zip://::{path}") == ["1", "2"] and contents(f"zip://*.jpg::{path}") == ["2"]


def test_a_sample_is_drawn_from_the_whole_listing():
    plan = planned(Entry(str(number), "", "1", 1) for number in range(5500))
    drawn = {int(ref.path) for ref in plan.sample(300)}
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
    return [ref.error for ref, _ in worker.fetch([ImageRef(Entry(f"s3://b/{name}", name, "1", 5)) for name in "ab"])]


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
    dangling, here = map(ImageRef, files.walk(str(tmp_path)))
    worker.require_access(dangling, False)
    with pytest.raises(SpotError, match="each node needs the lake"):
        worker.require_access(here, True)
    fetch_with(monkeypatch, {"s3://b/c": [refusal(403, "AccessDenied")] * 2})
    worker.require_access(denied := ImageRef(Entry("s3://b/c", "c", "1", 5)), True)
    with pytest.raises(SpotError, match="like every file so far"):
        worker.require_access(denied, False)
