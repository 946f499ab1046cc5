"""Reads a lake of images into Parquet results on Ray Data. Each image gets exactly one row."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Unpack

import pyarrow.compute as pc

from spotting import Spotter
from spotting.errors import SpotError
from spotting.io import files
from spotting.models.folder import DEFAULT_MODEL, ModelFolder
from spotting.options import Options, OptionValues
from spotting.spotter import model_id
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.execution.progress import Progress, no_progress
from spotting_pipelines.scoring import worker
from spotting_pipelines.scoring.lakes import Lake
from spotting_pipelines.scoring.lease import lease
from spotting_pipelines.scoring.plan import Chunk, Plan
from spotting_pipelines.scoring.store import Done, Writer
from spotting_pipelines.tracking.registry import find_model

_SMALLEST_CHUNK = 8
_DEATHS_TO_BLAME, _CRASHED = 2, "reading it crashed a worker, or exhausted its memory or time"
_MOST_CRASHES_UNPROVEN = 16


@dataclass(frozen=True, slots=True)
class Scored:
    """Of a lake's `images`, this job read `read`, and `errors` of those could not be decoded.

    A sample leaves `left` images, which would take about `seconds_left` on `workers`.
    """

    images: int
    skipped_files: int
    read: int
    errors: int
    words: int
    model: str
    seconds: float = 0.0
    workers: int = 0
    left: int = 0
    seconds_left: float = 0.0
    tracking_fault: str | None = None


def score(
    lake: str,
    out: str,
    model: str = DEFAULT_MODEL,
    *,
    column: str | None = None,
    retry_errors: bool = False,
    sample: int | None = None,
    fleet: Fleet = Fleet(),  # noqa: B008
    progress: Progress = no_progress,
    **options: Unpack[OptionValues],
) -> Scored:
    """Read the images that have no row under `out`, or have changed since their row was made."""
    began, folder, out = time.monotonic(), find_model(model), files.absolute(out)
    chosen, source = Options.of(folder.config, options), Lake(lake, out, column)
    settings = _settings(chosen, folder)
    source.require_present()
    with (
        lease(out) as check_lease,
        closing(Plan(source, Done(out, model_id(folder), settings, retry_errors))) as plan,
    ):
        job = _Job(plan, folder, chosen, fleet, Writer(out, settings, check_lease), progress)
        job.run(sample)
    if not plan.images:
        raise SpotError(f"{source.location}: holds no images")
    left, seconds = plan.missing - job.read, time.monotonic() - began
    estimate = left * job.busy_seconds / max(job.read * job.workers, 1)
    counts = (plan.images, source.skipped, job.read, job.errors, job.words)
    scored = Scored(*counts, model_id(folder), round(seconds, 1), job.workers, left, round(estimate, 1))
    return _tracked(scored, {"lake": source.location, "out": out, **settings}) if job.read else scored


def _settings(options: Options, model: ModelFolder) -> dict[str, Any]:
    """The options that differ from the model's own, as the result files record them."""
    defaults = asdict(Options.of(model.config, {}))
    settings = {name: value for name, value in asdict(options).items() if value != defaults[name]}
    if options.lexicon:
        settings["lexicon"] = hashlib.sha256("\n".join(options.lexicon).encode()).hexdigest()[:12]
    return settings


def _tracked(scored: Scored, settings: dict[str, Any]) -> Scored:
    from spotting_pipelines.tracking import tracking

    try:
        tracking.log_scoring(asdict(scored), settings)
    except tracking.FAULTS as error:  # The results do not depend on MLflow.
        return replace(scored, tracking_fault=str(error))
    return scored


class _Job:
    def __init__(
        self, plan: Plan, model: ModelFolder, options: Options, fleet: Fleet, writer: Writer, progress: Progress
    ) -> None:
        self._plan, self._model, self._options, self._fleet = plan, model, options, fleet
        self._writer, self._progress = writer, progress
        self.read = self.errors = self.words = self.workers = 0
        self.busy_seconds = 0.0
        self._sample: int | None = None

    def run(self, sample: int | None) -> None:
        self._sample, pages = sample, iter([self._plan.sample(sample)]) if sample else self._plan.pages()
        if not (first := next(pages, None)) or not first.entries:
            return
        from spotting_pipelines.execution import cluster

        self._fleet = self._fleet.fitted(resources := cluster.connect())
        if os.path.exists(first.entries[0].path):
            cluster.require_visible(resources, first.entries[0].path, "the lake")
        self.workers = self._fleet.max_workers or 1
        if self._plan.is_listed:
            useful = max(
                -(-min(sample or self._plan.missing, self._plan.missing) // _SMALLEST_CHUNK), self._fleet.min_workers
            )
            self._fleet = replace(self._fleet, max_workers=min(self.workers, useful))
        try:
            lost = self._pass(self._chunks(chain([first], pages)), self._fleet, worker.read)
            self._isolate([single for chunk in lost for single in chunk.split(1)])
        finally:
            self._writer.commit()

    @property
    def _proven(self) -> int:
        """How many images show that reading works: those read well now, and those done before."""
        return self.read - self.errors + self._plan.images - self._plan.missing

    def _chunks(self, pages: Iterator[Chunk]) -> Iterator[Chunk]:
        """Small at first, for an early first file, and at the end, so that the workers finish together."""
        issued = 0
        for page in pages:
            while page.entries:
                left = (self._sample or self._plan.missing) - issued if self._plan.is_listed else issued
                size = max(min(issued, left) // (2 * self.workers), _SMALLEST_CHUNK)
                chunk = next(page.split(min(size, self._fleet.batch_size or size)))
                page, issued = Chunk(page.entries[len(chunk.entries) :], page.homes), issued + len(chunk.entries)
                yield chunk

    def _pass(self, chunks: Iterable[Chunk], fleet: Fleet, read: Callable[[Spotter, Any], worker.Read]) -> list[Chunk]:
        """Returns the chunks that were lost with a worker."""
        from spotting_pipelines.execution.fanout import Spotters, one_pass

        stages, lost = Spotters(self._model, fleet, self._options).stages(read, worker.decode), []
        for chunk, outcome in one_pass(chunks, stages, lambda chunk: chunk.entries):
            if outcome is None:
                lost.append(chunk)
                continue
            if outcome.is_unreached:
                worker.require_access(chunk.entries[0], self._proven > 0)
            self._add(outcome, chunk.homes)
        return lost

    def _isolate(self, singles: list[Chunk]) -> None:
        """Reads images one to a task. Only an image that a worker had begun is blamed for its death."""
        from ray.util.queue import Queue

        from spotting_pipelines.execution.cluster import beside_driver

        deaths, idle_passes, read = Counter[str](), 0, worker.read
        while singles:
            begun = Queue(actor_options=beside_driver())
            fleet = replace(self._fleet, decoders=0, min_workers=1, max_workers=min(self.workers, len(singles)))
            lost = self._pass(singles, fleet, partial(_announced, begun, read))
            started = set(begun.get_nowait_batch(begun.size()))
            begun.shutdown()
            deaths.update(started)
            fatal = [chunk for chunk in lost if deaths[chunk.entries[0].path] == _DEATHS_TO_BLAME]
            idle_passes = 0 if started else idle_passes + 1
            if idle_passes == _DEATHS_TO_BLAME or len(fatal) > max(_MOST_CRASHES_UNPROVEN, self._proven):
                raise SpotError(f"workers keep dying, with {len(lost):,} images left; what is done is kept")
            for [entry], homes in fatal:
                self._add(worker.Read(worker.as_table([worker.failed(entry, model_id(self._model), _CRASHED)])), homes)
            singles = [chunk for chunk in lost if deaths[chunk.entries[0].path] < _DEATHS_TO_BLAME]

    def _add(self, outcome: worker.Read, homes: dict[str, list[str]]) -> None:
        rows = outcome.rows
        self._writer.add(rows, homes)
        self.read, self.errors = self.read + len(rows), self.errors + len(rows) - rows["error"].null_count
        self.words += pc.sum(pc.list_value_length(rows["words"])).as_py()
        self.busy_seconds += outcome.seconds
        self._progress(self.read, min(self._sample or self._plan.missing, self._plan.missing))


def _announced(
    begun: Any, read: Callable[[Spotter, Any], worker.Read], spotter: Spotter, entries: list[files.Entry]
) -> worker.Read:
    begun.put(entries[0].path)
    return read(spotter, entries)
