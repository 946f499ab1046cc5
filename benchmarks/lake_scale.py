"""A vast lake of generated names: listing and resuming it, the driver's ceiling, and searching and converting results.

    python benchmarks/lake_scale.py listing|plan|driver|search|convert [--rows N]

Nothing is read: the rows are generated, with ten words each. `listing` asks a stand-in for S3 that answers at once.
Planning is what the driver does before any worker gets an image, and `driver` is a job whose workers answer at once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import polars as pl
import pyarrow as pa

from spotting import Result, Word
from spotting.geometry.boxes import upright
from spotting.io import tables
from spotting.io.files import Entry
from spotting.synth.text import built_in
from spotting_pipelines.scoring import worker
from spotting_pipelines.scoring.done import Done
from spotting_pipelines.scoring.lakes import Lake
from spotting_pipelines.scoring.plan import Plan
from spotting_pipelines.scoring.provenance import Provenance
from spotting_pipelines.scoring.score import score

NAME, VERSION, FILE_ROWS = "s3://bucket/lake/2026/camera-uploads/IMG_{}.jpg", "9e107d9d372bb6826bd81d35{}", 10_000


def generated_rows(count: int) -> pa.Table:
    rng, language = np.random.default_rng(0), built_in()

    def result() -> Result:
        corners, texts = rng.uniform(0, 600, (10, 2)), [language.token(rng) for _ in range(10)]
        polygons = upright(corners, corners + rng.uniform(20, 90, (10, 2))) + rng.normal(size=(10, 4, 2))
        return Result("", "m", "", 1280, 720, Word.many(texts, rng.random(10), polygons), " ".join(texts))

    return worker.as_table([result() for _ in range(count)])


def write_results(out: str, rows: int, with_words: bool) -> None:
    template = generated_rows(FILE_ROWS) if with_words else worker.as_table([Result("", "m")] * FILE_ROWS)
    for start in range(0, rows, FILE_ROWS):
        numbers = pl.int_range(start, start + FILE_ROWS)
        names = pl.select(path=pl.format(NAME, numbers), version=pl.format(VERSION, numbers)).to_arrow()
        table = template.set_column(0, "path", names["path"]).set_column(1, "version", names["version"])
        tables.write_table(f"{out}/{start}.parquet", tables.conformed(table, tables.RESULT_SCHEMA))


class GeneratedBucket(BaseHTTPRequestHandler):
    """The prefix `N/` holds N images."""

    pages = 0

    def do_HEAD(self) -> None:
        self.send_error(404)

    def do_GET(self) -> None:
        query = {name: value for name, [value] in parse_qs(urlsplit(self.path).query).items()}
        prefix, start = query["prefix"], int(query.get("continuation-token", 0))
        end = min(start + 1000, total := int(prefix.rstrip("/")))
        keys = "".join(
            f"<Contents><Key>{prefix}IMG_{number}.jpg</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified>"
            f"<ETag>{VERSION.format(number)}</ETag><Size>1</Size><StorageClass>STANDARD</StorageClass></Contents>"
            for number in range(start, end)
        )
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>" * (end < total)
        GeneratedBucket.pages += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"<ListBucketResult>{more}{keys}</ListBucketResult>".encode())

    def log_message(self, *_: object) -> None:
        pass


def listing(out: str, most: int) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), GeneratedBucket)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
    os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "none")
    Lake("s3://bucket/1", out).open()  # pays for the imports
    for names in (most // 100, most):
        GeneratedBucket.pages, began, busy = 0, time.perf_counter(), time.process_time()
        refs = iter(Plan(Lake(f"s3://bucket/{names}", out).open(), Done(Provenance(out, "m")), print))
        next(refs)
        first = time.perf_counter() - began
        assert 1 + sum(1 for _ in refs) == names
        rate = names / (time.process_time() - busy)
        print(f"{names:,} keys in {GeneratedBucket.pages} requests: the first after {first:.2f} s", end=", ")
        print(f"{rate:,.0f} for each second of processor time")


def plan(out: str, names: int) -> None:
    lake = (Entry(NAME.format(number), "", VERSION.format(number), 1) for number in range(names))
    print(f"{sum(1 for _ in Plan(lake, Done(Provenance(out, 'm')), print)):,} of {names:,} missing")


def driver(folder: str, rows: int) -> None:
    template, marks = generated_rows(FILE_ROWS), []

    def answer(spotter, refs):
        drawn = np.random.default_rng().integers(FILE_ROWS, size=len(refs))
        table = template.take(drawn).set_column(0, "path", [[ref.path for ref in refs]])
        return worker.Read(table, list(range(len(refs))), [])

    def mark(done: int, total: int) -> None:
        marks.append((done, time.perf_counter(), time.process_time()))

    Path(folder, "lake.txt").write_text("\n".join(map(NAME.format, range(rows))))
    worker.read = answer
    score(f"{folder}/lake.txt", f"{folder}/out", progress=mark)
    count, seconds, busy = np.subtract(marks[-1], marks[0])
    print(f"{count / seconds:,.0f} rows a second; {count / busy:,.0f} for each second of the driver's processor time")


def measure(title: str, *command: object) -> None:
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)]).pid, 0)
    assert status == 0
    seconds, busy = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(
        f"{title}: {seconds:.1f} s, {busy:.1f} s of processor time, {usage.ru_maxrss / 2**20:.2f} GB", file=sys.stderr
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["listing", "plan", "driver", "search", "convert"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.out:
        sys.exit(plan(options.out, options.rows))
    rows = options.rows or {"plan": 50 * 10**6, "listing": 200_000}.get(options.what, 10**6)
    with tempfile.TemporaryDirectory() as out:
        if options.what in ("listing", "driver"):
            sys.exit((listing if options.what == "listing" else driver)(out, rows))
        write_results(out, rows, with_words=options.what != "plan")
        if options.what == "plan":
            measure("Resuming, with a tenth as many new", __file__, "plan", "--rows", rows * 11 // 10, "--out", out)
        elif options.what == "search":
            for query in (["market"], ["markat", "--fuzzy"], [r"\d{3}-\d{4}", "--regex"]):
                measure(" ".join(query), "-m", "spotting_jobs", "search", out, *query)
        else:
            for form in ("csv", "csv --words", "csv --least-sure 1000", "paddleocr", "labelstudio"):
                with tempfile.TemporaryDirectory() as made:
                    measure(form, "-m", "spotting_jobs", "convert", out, f"{made}/out", "--to", *form.split())
