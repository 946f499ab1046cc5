"""A vast lake of generated names: resuming it, the driver's ceiling, and searching and converting its results.

    python benchmarks/lake_scale.py plan|driver|search|convert [--rows N]

Nothing is read: the rows are generated, with ten words each. Planning is what the driver does before any worker gets
an image, and `driver` is a whole job whose workers answer at once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
    parser.add_argument("what", choices=["plan", "driver", "search", "convert"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.out:
        sys.exit(plan(options.out, options.rows))
    rows = options.rows or (50 * 10**6 if options.what == "plan" else 10**6)
    with tempfile.TemporaryDirectory() as out:
        if options.what == "driver":
            sys.exit(driver(out, rows))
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
