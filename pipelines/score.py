"""Reads a lake of images into Parquet results. The result files are the only record of what is done."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pipelines import cluster
from pipelines.fanout import with_spotters
from pipelines.lease import lease
from pipelines.progress import Progress, no_progress
from pipelines.registry import find_model
from spotting import Spotter, files
from spotting.errors import SpotError
from spotting.models.folder import DEFAULT_MODEL, ModelFolder
from spotting.tables import RESULT_SCHEMA, open_table, write_table

_FIRST_COMMIT_SECONDS, _LONGEST_COMMIT_SECONDS, _MAX_FILE_ROWS = 5.0, 300.0, 10_000


@dataclass(frozen=True, slots=True)
class Scored:
    """Of a lake's `images`, this job read `read`, and `errors` of those could not be decoded."""

    images: int
    skipped_files: int
    read: int
    errors: int
    words: int
    model: str


def score(lake: str, out: str, model: str = DEFAULT_MODEL, *, progress: Progress = no_progress) -> Scored:
    """Read the images that have no row under `out`, or have changed since their row was made."""
    folder, lake, out = find_model(model), files.absolute(lake), files.absolute(out)
    entries, skipped = files.list_images(lake)
    entries = [entry for entry in entries if not entry.path.startswith(files.join(out, files.META, ""))]
    if not entries:
        raise SpotError(f"{lake}: holds no images")
    with lease(out) as check_lease:
        missing = _missing(entries, out, folder.identity)
        errors, words = _score(missing, folder, _Writer(out, check_lease), progress) if missing else (0, 0)
    return Scored(len(entries), skipped, len(missing), errors, words, folder.identity)


def _score(entries: list[files.Entry], model: ModelFolder, writer: "_Writer", progress: Progress) -> tuple[int, int]:
    """Returns how many errors and words there were."""
    errors = words = done = 0
    progress(done, len(entries))
    resources = cluster.connect()
    size = min(max(len(entries) // (8 * max(resources.cpus, 1)), 8), 128)
    chunks = [entries[start : start + size] for start in range(0, len(entries), size)]
    try:
        for rows in with_spotters(resources, model, _read, chunks):
            writer.add(rows)
            errors += len(rows) - rows["error"].null_count
            words += pc.sum(pc.list_value_length(rows["words"])).as_py()
            progress(done := done + len(rows), len(entries))
    finally:
        writer.commit()
    return errors, words


def _read(spotter: Spotter, entries: list[files.Entry]) -> pa.Table:
    return pa.Table.from_pylist([result.to_row() for result in spotter.read_many(entries)], RESULT_SCHEMA)


def _missing(entries: list[files.Entry], out: str, model: str) -> list[files.Entry]:
    """Rows of changed images are deleted first, so that a kill at any moment leaves no image with two."""
    waiting = {files.printable(entry.path): entry for entry in entries}
    outdated: dict[str, list[str]] = {}
    for table in files.list_tables(out):
        with open_table(table, RESULT_SCHEMA) as file:
            rows = file.read(["path", "version", "model"])
        if other := set(rows["model"].unique().to_pylist()) - {model}:
            raise SpotError(f"{out}: holds results of {other.pop()}, not of {model}; choose another folder")
        for path, version in zip(rows["path"].to_pylist(), rows["version"].to_pylist(), strict=True):
            if path in waiting and waiting[path].version == version:
                del waiting[path]
            elif path in waiting:
                outdated.setdefault(table, []).append(path)
    for table, paths in outdated.items():
        with open_table(table, RESULT_SCHEMA) as file:
            rows = file.read()
        write_table(table, rows.filter(~pc.field("path").isin(paths)))
    return list(waiting.values())


class _Writer:
    """Commits soon at first, then at doubling intervals, so that a kill loses little and files end up large."""

    def __init__(self, out: str, check_lease: Callable[[], None]) -> None:
        self._out, self._check_lease, self._interval = out, check_lease, _FIRST_COMMIT_SECONDS
        self._pending: list[pa.Table] = []
        self._since = time.monotonic()

    def add(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        if sum(map(len, self._pending)) >= _MAX_FILE_ROWS or time.monotonic() - self._since > self._interval:
            self.commit()
            self._interval, self._since = min(2 * self._interval, _LONGEST_COMMIT_SECONDS), time.monotonic()

    def commit(self) -> None:
        pending, self._pending = self._pending, []
        if pending:
            self._check_lease()
            name = f"part-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}.parquet"
            write_table(files.join(self._out, name), pa.concat_tables(pending))
