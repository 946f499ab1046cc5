"""Planning and resuming a vast lake of generated names, and searching its results.

    python benchmarks/lake_scale.py plan|search [--rows N]

Nothing is read: the rows are generated, and planning is what the driver does before any worker gets an image.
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

from spotting.io import tables
from spotting.io.files import Entry
from spotting.synth.text import Vocabulary
from spotting_pipelines.scoring.plan import Plan
from spotting_pipelines.scoring.store import Done

NAME, VERSION, FILE_ROWS = "s3://bucket/lake/2026/camera-uploads/IMG_{}.jpg", "9e107d9d372bb6826bd81d35{}", 10_000


def write_results(out: str, rows: int, with_text: bool) -> None:
    rng, vocabulary = np.random.default_rng(0), Vocabulary()
    words = pl.Series([vocabulary.token(rng) for _ in range(300_000 * with_text)], dtype=pl.String)
    for start in range(0, rows, FILE_ROWS):
        numbers = pl.int_range(start, start + FILE_ROWS)
        frame = pl.select(path=pl.format(NAME, numbers), version=pl.format(VERSION, numbers), model=pl.lit("m"))
        if with_text:
            drawn = words.gather(rng.integers(len(words), size=10 * FILE_ROWS)).reshape((FILE_ROWS, 10))
            frame = frame.with_columns(text=drawn.arr.join(" "))
        made = frame.to_arrow()
        columns = [
            made[field.name].cast(field.type) if field.name in frame else pa.nulls(FILE_ROWS, field.type)
            for field in tables.RESULT_SCHEMA
        ]
        tables.write_table(f"{out}/{start}.parquet", pa.table(columns, schema=tables.RESULT_SCHEMA))


def plan(out: str, names: int) -> None:
    lake = (Entry(NAME.format(number), "", VERSION.format(number), 1) for number in range(names))
    print(f"{sum(len(page.entries) for page in Plan(lake, Done(out, 'm', {}, False)).pages()):,} of {names:,} missing")


def measure(title: str, *command: object) -> None:
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)]).pid, 0)
    assert status == 0
    print(f"{title}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["plan", "search"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.out:
        sys.exit(plan(options.out, options.rows))
    with tempfile.TemporaryDirectory() as out:
        write_results(
            out, rows := options.rows or (10**6 if options.what == "search" else 50 * 10**6), options.what == "search"
        )
        if options.what == "plan":
            measure(
                "Resuming, with a tenth as many new", Path(__file__), "plan", "--rows", rows * 11 // 10, "--out", out
            )
        else:
            for query in (["market"], ["markat", "--fuzzy"], [r"\d{3}-\d{4}", "--regex"]):
                measure(" ".join(query), "-m", "spotting_jobs", "search", out, *query)
