"""A results folder: which images have rows, and committing more. The files are the only record."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.retry import with_retries
from spotting.io.tables import RESULT_SCHEMA, conformed, open_table, write_table

_SETTINGS = b"spotting.settings"
_FIRST_INTERVAL, _LONGEST_INTERVAL, _MAX_FILE_ROWS = 2.0, 300.0, 10_000

type Homes = dict[str, list[str]]
"""For paths whose rows are to be replaced: the files that may hold them."""


def _hashes(paths: pl.Series, versions: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    return paths.hash(1).to_numpy(), (paths + "\0" + versions.fill_null("")).hash(2).to_numpy()


class Done:
    """The rows that exist, at 20 bytes each: a hash of the path, one of path and version, and the file."""

    def __init__(self, out: str, model: str, settings: dict[str, Any], retry_errors: bool) -> None:
        self._out, self._model, self._settings, self._retry_errors = out, model, settings, retry_errors
        self._tables = with_retries(files.list_tables, out)
        with ThreadPoolExecutor(8) as pool:
            parts = list(pool.map(lambda table: with_retries(self._read, table), self._tables))
        counts, nothing = [len(keys) for keys, _ in parts], np.zeros(0, np.uint64)
        keys, checks = (np.concatenate([nothing, *(part[at] for part in parts)]) for at in (0, 1))
        del parts
        order = keys.argsort()
        keys.sort()
        self._keys, self._checks = keys, checks[order]
        self._files = np.repeat(np.arange(len(counts), dtype=np.uint32), counts)[order]

    def _read(self, table: str) -> tuple[np.ndarray, np.ndarray]:
        with open_table(table, RESULT_SCHEMA) as file:
            rows = pl.DataFrame(file.read(["path", "version", "model", "error"], use_threads=False))
            settings = json.loads((file.schema_arrow.metadata or {}).get(_SETTINGS, "{}"))
        if other := set(rows["model"].unique()) - {self._model}:
            raise SpotError(f"{self._out}: holds results of {other.pop()}, not of {self._model}; choose another folder")
        if settings != self._settings:
            theirs, ours = (json.dumps(one) if one else "the defaults" for one in (settings, self._settings))
            raise SpotError(f"{self._out}: holds results read with {theirs}, not with {ours}; choose another folder")
        keys, checks = _hashes(rows["path"], rows["version"])
        return keys, np.where(rows["error"].is_not_null().to_numpy() & self._retry_errors, np.uint64(0), checks)

    def has(self, paths: Sequence[str]) -> np.ndarray:
        keys = pl.Series(paths, dtype=pl.String).hash(1).to_numpy()
        return self._keys.searchsorted(keys) < self._keys.searchsorted(keys, "right")

    def missing(self, entries: Sequence[files.Entry]) -> tuple[list[files.Entry], Homes]:
        """The entries without a row for their version, and where those that have an older row have it."""
        if not len(self._keys):
            return list(entries), {}
        paths = [files.printable(entry.path) for entry in entries]
        keys, checks = _hashes(pl.Series(paths), pl.Series([entry.version for entry in entries], dtype=pl.String))
        starts, ends = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        missing, homes = [], {}
        is_done = (starts < ends) & (self._checks[starts.clip(max=len(self._keys) - 1)] == checks)
        for at in np.flatnonzero(~is_done).tolist():
            if starts[at] < ends[at]:
                # Two paths may share a hash, so all rows under it are considered.
                if checks[at] in self._checks[starts[at] : ends[at]]:
                    continue
                homes[paths[at]] = [self._tables[number] for number in self._files[starts[at] : ends[at]]]
            missing.append(entries[at])
        return missing, homes


class Writer:
    """Commits the first rows at once, then at doubling intervals, so that a kill loses little and files grow large."""

    def __init__(self, out: str, settings: dict[str, Any], check_lease: Callable[[], None]) -> None:
        self._out, self._check_lease, self._interval, self._due = out, check_lease, _FIRST_INTERVAL, 0.0
        self._metadata = RESULT_SCHEMA.metadata | ({_SETTINGS: json.dumps(settings).encode()} if settings else {})
        self._pending: list[pa.Table] = []
        self._homes: Homes = {}

    def add(self, rows: pa.Table, homes: Homes) -> None:
        self._pending.append(rows)
        self._homes |= homes
        if sum(map(len, self._pending)) >= _MAX_FILE_ROWS or time.monotonic() > self._due:
            self.commit()
            self._due, self._interval = time.monotonic() + self._interval, min(2 * self._interval, _LONGEST_INTERVAL)

    def commit(self) -> None:
        """A row that has an older one takes its place in the same write, so no reader sees both, or neither."""
        if not self._pending:
            return
        rows, by_file = pa.concat_tables(self._pending), defaultdict(list)
        for path, tables in self._homes.items():
            for table in tables:
                by_file[table].append(path)
        self._pending, self._homes = [], {}
        for table, paths in by_file.items():
            old = with_retries(_read_whole, table)
            is_replaced = pc.field("path").isin(old.filter(pc.field("path").isin(paths))["path"].combine_chunks())
            self._write(table, pa.concat_tables([old.filter(~is_replaced), rows.filter(is_replaced)]))
            rows = rows.filter(~is_replaced)
        if len(rows):
            name = f"part-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}.parquet"
            self._write(files.join(self._out, name), rows)

    def _write(self, table: str, rows: pa.Table) -> None:
        def attempt() -> None:
            self._check_lease()
            write_table(table, rows.replace_schema_metadata(self._metadata))

        with_retries(attempt)


def _read_whole(table: str) -> pa.Table:
    with open_table(table, RESULT_SCHEMA) as file:
        return conformed(file.read(), RESULT_SCHEMA)
