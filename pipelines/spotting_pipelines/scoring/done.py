"""Which images have rows in a results folder. The rows are the only record of that.

A container (a document, an archive or a Parquet file) is done when it has as many rows as it was found to have parts.
Those counts are kept in `_meta/`, and only save opening it again.
"""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl

from spotting.io import containers, files
from spotting.io.containers import ImageRef
from spotting.io.retry import with_retries
from spotting.io.tables import RESULT_SCHEMA, open_table
from spotting_pipelines.scoring.provenance import Provenance
from spotting_pipelines.scoring.result_files import SETTINGS, document_of, outer_of, settings_of

COUNTS = "counts-"  # starts the name of a file of them
MISSING = -1
_TO_REPLACE = 0  # in place of a row's check
_CONTAINER_NAME = rf"(?i)(\.pdf|\.tiff?|{containers.ARCHIVE_ENDING})$"

type Listed = files.Entry | ImageRef


def _key(paths: pl.Series) -> np.ndarray:
    return paths.hash(1).to_numpy()


def _check(paths: pl.Series, versions: pl.Series) -> np.ndarray:
    return (paths + "\0" + versions.fill_null("")).hash(2).to_numpy()


def _texts(values: Sequence[str | None]) -> pl.Series:
    return pl.Series(values, dtype=pl.String)


class _Index:
    """Columns of numbers, sorted by the one named `key`. Two paths may share a key, so a lookup gives a range."""

    def __init__(self, parts: list[dict[str, np.ndarray]], names: Sequence[str]) -> None:
        """Takes the arrays out of `parts`, a column at a time, to hold each only once."""

        def column(name: str) -> np.ndarray:
            return np.concatenate([part.pop(name) for part in parts] or [np.zeros(0, np.uint64)])

        self.keys = column("key")
        order = self.keys.argsort(stable=True)
        self.keys.sort()
        self.columns = {name: column(name)[order] for name in names}

    def ranges(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")

    def has(self, keys: np.ndarray) -> np.ndarray:
        return np.less(*self.ranges(keys))

    def at(self, key: np.uint64, name: str) -> np.ndarray:
        return self.columns[name][self.keys.searchsorted(key) : self.keys.searchsorted(key, "right")]


class _Summary(NamedTuple):
    """Of one result file."""

    rows: dict[str, np.ndarray]
    groups: dict[str, np.ndarray]
    older: int
    good: int
    has_forks: bool
    names: tuple[str, ...]
    examples: list[tuple[str, str | None]]


class Done:
    """The rows that exist, at 20 bytes each: a key from the path, a check from path and version, and the file.

    `older` counts those of another release, model or settings, and `good` those with no error.
    """

    def __init__(self, provenance: Provenance, *, retry_errors: bool = False, rescore: bool = False) -> None:
        self._provenance, self._retry_errors, self._rescore = provenance, retry_errors, rescore
        self.tables = with_retries(files.list_tables, provenance.out)
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda number: with_retries(self._summary, number), range(len(self.tables))))
            counts = list(pool.map(_read_counts, with_retries(_count_files, provenance.out) if found else []))
        self.older, self.good = sum(one.older for one in found), sum(one.good for one in found)
        self.column_names = {table: one.names for table, one in zip(self.tables, found, strict=True)}
        self.fork_homes = [table for table, one in zip(self.tables, found, strict=True) if one.has_forks]
        self.examples = dict(example for one in found for example in one.examples)
        """The versions of a few paths from each file."""
        self._rows = _Index([one.rows for one in found], ["check", "file"])
        self._groups = _Index([one.groups for one in found], ["check", "file", "parts", "rows"])
        self._counts = _Index(counts, ["count"])

    def _summary(self, number: int) -> _Summary:
        with open_table(self.tables[number], RESULT_SCHEMA) as file:
            rows = pl.DataFrame(file.read(["path", "version", "model", "error"], use_threads=False))
            rows, names = rows.with_columns(settings_of(file)), tuple(file.schema_arrow.names)
        if not self._rescore:
            for model, settings in rows.select("model", SETTINGS).unique().iter_rows():
                self._provenance.require_compatible(model, settings)
        path, is_error = pl.col("path"), pl.col("error").is_not_null()
        is_older = is_older_than(self._provenance)
        # Releases that could not open containers left an error row for each.
        is_retried = pl.lit(self._retry_errors) | (is_older & path.str.contains(_CONTAINER_NAME))
        rows = rows.with_columns(replaced=(is_older & self._rescore) | (is_error & is_retried))
        groups = _by_container(rows)
        sizes = {name: groups[name].to_numpy() for name in ("parts", "rows")}
        ends = rows.filter((path == path.min()) | (path == path.max())).select("path", "version").rows()
        has_forks = is_older_fork(self._provenance).any() & self._rescore
        totals = rows.select(older=is_older.sum(), good=(~is_error).sum(), has_forks=has_forks).row(0, named=True)
        return _Summary(_hashed(rows, number), _hashed(groups, number) | sizes, **totals, names=names, examples=ends)

    def has(self, paths: Sequence[str]) -> np.ndarray:
        """Whether each has a row, or rows under it, of any version."""
        keys = _key(_texts([files.printable(path) for path in paths]))
        return self._rows.has(keys) | self._groups.has(keys)

    def has_parts(self, paths: pl.Series) -> np.ndarray:
        return self._groups.has(_key(paths))

    def row_counts(self, listed: Sequence[Listed]) -> np.ndarray:
        """How many rows each has if it is done at its version, and else MISSING."""
        if not len(self._rows.keys):
            return np.full(len(listed), MISSING)
        paths = _texts([files.printable(one.path) for one in listed])
        keys, checks = _key(paths), _check(paths, _texts([one.version for one in listed]))
        starts, ends = self._rows.ranges(keys)
        is_done = (starts < ends) & (self._rows.columns["check"][starts.clip(max=len(self._rows.keys) - 1)] == checks)
        counts = np.where(is_done, 1, MISSING)
        is_container = self._groups.has(keys) | self._counts.has(checks)
        for at in np.flatnonzero(~is_done & (ends - starts > 1)):
            counts[at] = 1 if checks[at] in self._rows.at(keys[at], "check") else MISSING
        for at in np.flatnonzero(is_container):
            counts[at] = self._container_rows(keys[at], checks[at])
        return counts

    def _container_rows(self, key: np.uint64, check: np.uint64) -> int:
        own, recorded = self._rows.at(key, "check"), self._counts.at(check, "count")
        is_current = (own == check).all() and (self._groups.at(key, "check") == check).all()
        if is_current and len(recorded) and recorded[-1] == self._groups.at(key, "parts").sum() + len(own):
            return int(self._groups.at(key, "rows").sum()) + len(own)
        return MISSING

    def homes(self, paths: pl.Series) -> set[str]:
        """The files that may hold a row for one of these."""
        starts, ends = self._rows.ranges(_key(paths))
        numbers = self._rows.columns["file"]
        return {
            self.tables[number] for at in np.flatnonzero(starts < ends) for number in numbers[starts[at] : ends[at]]
        }

    def leftover_homes(self, path: str, version: str | None, has_own_row: bool) -> set[str]:
        """The files with rows from another version of a container, or with one of its own that it no longer needs."""
        if not len(self._rows.keys):
            return set()
        [key], [check] = _key(_texts([path])), _check(_texts([path]), _texts([version]))
        numbers = self._groups.at(key, "file")[self._groups.at(key, "check") != check].tolist()
        return {
            self.tables[number] for number in numbers + ([] if has_own_row else self._rows.at(key, "file").tolist())
        }


def is_older_than(provenance: Provenance) -> pl.Expr:
    return (pl.col("model") != provenance.model) | (pl.col(SETTINGS) != provenance.settings_text)


def is_older_fork(provenance: Provenance) -> pl.Expr:
    """Releases up to 0.3.0 gave an error row to each of macOS's attribute files, which a rescore drops."""
    return is_older_than(provenance) & pl.col("error").is_not_null() & pl.col("path").str.contains(files.RESOURCE_FORK)


def _hashed(rows: pl.DataFrame, file: int) -> dict[str, np.ndarray]:
    checks = np.where(rows["replaced"].to_numpy(), np.uint64(_TO_REPLACE), _check(rows["path"], rows["version"]))
    return {"key": _key(rows["path"]), "check": checks, "file": np.full(len(rows), file, np.uint32)}


def _by_container(rows: pl.DataFrame) -> pl.DataFrame:
    """Each container's `rows` and `parts`. A document in an archive is one part of that, however many its pages."""
    path = pl.col("path")
    inner = rows.filter(path.str.contains("#", literal=True))
    is_later_page = document_of(path).is_not_null() & ~path.str.ends_with("#page=1")
    of_outer = inner.select("version", "replaced", path=outer_of(path), parts=~is_later_page)
    of_document = inner.select("version", "replaced", path=document_of(path), parts=path.is_not_null())
    owned = pl.concat([of_outer, of_document]).drop_nulls("path")
    return owned.group_by("path", "version", "replaced").agg(pl.col("parts").sum(), rows=pl.len())


def _count_files(out: str) -> list[str]:
    """Oldest first."""
    if not files.exists(folder := files.join(out, files.META)):
        return []
    return [entry.path for entry in files.walk(folder) if entry.relative.startswith(COUNTS)]


def _read_counts(location: str) -> dict[str, np.ndarray]:
    content = io.BytesIO(with_retries(files.read_bytes, location))
    counts = pl.read_ndjson(content, schema={"path": pl.String, "version": pl.String, "count": pl.UInt32})
    return {"key": _check(counts["path"], counts["version"]), "count": counts["count"].to_numpy()}
