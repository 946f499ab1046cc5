"""Commits rows to a results folder. Each change to a file is one atomic write."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spotting.io import files
from spotting.io.retry import with_retries
from spotting.io.tables import RESULT_SCHEMA
from spotting_pipelines.scoring import result_files
from spotting_pipelines.scoring.done import COUNTS, Done, is_older_fork, is_older_than
from spotting_pipelines.scoring.provenance import Provenance
from spotting_pipelines.scoring.result_files import SETTINGS, document_of, outer_of

_FIRST_INTERVAL, _LONGEST_INTERVAL, _MAX_FILE_ROWS = 2.0, 300.0, 10_000


class Writer:
    """Commits the first rows at once, then at doubling intervals, so that a kill loses little and files grow large.

    `older` counts the rows of another release, model or settings that remain.
    """

    def __init__(
        self, provenance: Provenance, done: Done, check_lease: Callable[[], None], schema: pa.Schema = RESULT_SCHEMA
    ) -> None:
        self._provenance, self._done, self._check_lease, self._schema = provenance, done, check_lease, schema
        self.older = done.older
        self._interval, self._due = _FIRST_INTERVAL, 0.0
        self._pending: list[pa.Table] = []
        self._lock = threading.Lock()
        self._counts: list[str] = []
        # For each file, the containers that may have rows to drop there: their version, and if their own row stays.
        self._leftovers: dict[str, dict[str, tuple[str | None, bool]]] = defaultdict(dict)

    def add(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        if sum(map(len, self._pending)) >= _MAX_FILE_ROWS or time.monotonic() > self._due:
            self.commit()
            self._due, self._interval = time.monotonic() + self._interval, min(2 * self._interval, _LONGEST_INTERVAL)

    def count_parts(self, path: str, version: str | None, count: int, has_own_row: bool = False) -> None:
        """Note how many parts a container turned out to have, its own error included. Any thread may call this."""
        path = files.printable(path)
        with self._lock:
            self._counts.append(json.dumps({"path": path, "version": version, "count": count}) + "\n")
        self._note_leftovers(path, version, has_own_row)

    def _note_leftovers(self, path: str, version: str | None, has_own_row: bool) -> None:
        homes = self._done.leftover_homes(path, version, has_own_row)
        with self._lock:
            for table in homes:
                self._leftovers[table][path] = version, has_own_row

    def commit(self) -> None:
        """A row that has an older one takes its place in the same write, so no reader sees both, or neither."""
        # The counts go first: a container's own error row must not pass for all of it.
        with self._lock:
            counts, self._counts = self._counts, []
        if counts:
            name = files.join(self._provenance.out, files.META, f"{COUNTS}{time.time_ns()}.jsonl")
            self._guarded(partial(files.write_bytes, name, "".join(counts).encode()))
        if not self._pending:
            return
        rows, self._pending = pa.concat_tables(self._pending), []
        rows = result_files.with_settings(rows, pl.repeat(self._provenance.settings_text, len(rows), eager=True))
        paths = pl.Series(rows["path"])
        for former in rows.select(["path", "version"]).filter(self._done.has_parts(paths)).to_pylist():
            self._note_leftovers(former["path"], former["version"], True)
        for table in sorted(self._done.homes(paths)):
            old = self._load(table)
            is_replaced, replaces = _is_among(old, rows), _is_among(rows, old)
            self._replace(table, old, pa.concat_tables([old.filter(pc.invert(is_replaced)), rows.filter(replaces)]))
            rows = rows.filter(pc.invert(replaces))
        if len(rows):
            self._guarded(partial(result_files.save, files.join(self._provenance.out, result_files.new_name()), rows))

    def drop_leftovers(self) -> None:
        """Once all is read: the rows of parts that a changed container no longer has, and of files now skipped."""
        for table in sorted({*self._leftovers, *self._done.fork_homes}):
            old, changed, path = self._load(table), self._leftovers[table], pl.col("path")
            rows = pl.DataFrame(old.select(["path", "version"]))
            rows = rows.with_columns(outer=outer_of(path), document=document_of(path))
            stays = [
                (own not in changed or changed[own][1])
                and all(changed[owner][0] == version for owner in owners if owner in changed)
                for own, version, *owners in rows.iter_rows()
            ]
            if table in self._done.fork_homes:
                marks = pl.DataFrame(old.select(["path", "error", "model", SETTINGS]))
                stays = marks.select(pl.Series(stays) & ~is_older_fork(self._provenance)).to_series().to_list()
            if not all(stays):
                self._replace(table, old, old.filter(stays))

    def conform(self, may_drop_columns: bool) -> None:
        """Give every file this job's columns. Polars refuses files that differ, and other readers drop a column."""
        wanted = set(self._schema.names)
        tables = [
            table
            for table, names in self._done.column_names.items()
            if wanted - set(names) or (may_drop_columns and set(names) - wanted)
        ]
        self._rewrite(tables, lambda rows: rows)

    def move(self, old: str, new: str) -> None:
        """Rename the rows under `old`. One whose new path has a row already is dropped. `Done` is then out of date."""

        def is_to_move(path: str) -> bool:
            is_moved = new.startswith(f"{old}/") and path.startswith(f"{new}/")  # into a folder of its own
            return (path == old or path.startswith((f"{old}/", f"{old}#"))) and not is_moved

        def moved(rows: pa.Table) -> pa.Table | None:
            paths = rows["path"].to_pylist()
            renamed = [new + path[len(old) :] if is_to_move(path) else path for path in paths]
            if renamed == paths:
                return None
            is_unmoved = pl.Series(renamed) == pl.Series(paths)
            return rows.set_column(0, "path", [renamed]).filter(is_unmoved.to_numpy() | ~self._done.has(renamed))

        old, new = files.printable(old), files.printable(new)
        self._rewrite(self._done.tables, moved)

    def _rewrite(self, tables: Iterable[str], change: Callable[[pa.Table], pa.Table | None]) -> None:
        def rewrite(table: str) -> None:
            if (new := change(old := self._load(table))) is not None:
                self._replace(table, old, new)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(rewrite, tables))

    def _load(self, table: str) -> pa.Table:
        return with_retries(result_files.load, table, self._schema)

    def _replace(self, table: str, old: pa.Table, new: pa.Table) -> None:
        self._guarded(partial(result_files.save, table, new) if len(new) else partial(files.remove, table))
        is_older = is_older_than(self._provenance)
        before, after = (len(pl.DataFrame(rows.select(["model", SETTINGS])).filter(is_older)) for rows in (old, new))
        with self._lock:
            self.older += after - before

    def _guarded(self, write: Callable[[], None]) -> None:
        def attempt() -> None:
            self._check_lease()
            write()

        with_retries(attempt)


def _is_among(rows: pa.Table, others: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(rows["path"], others["path"].combine_chunks())
