"""Hands a plan's images to workers in chunks, commits their rows, and finds the image behind a worker's death."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spotting import Spotter
from spotting.errors import SpotError
from spotting.io import sources
from spotting.io.containers import ImageRef
from spotting.models.folder import ModelFolder
from spotting.options import Options
from spotting.spotter import model_id
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.execution.progress import Progress
from spotting_pipelines.scoring import image_tables, worker
from spotting_pipelines.scoring.plan import Plan
from spotting_pipelines.scoring.store import Writer

_SMALLEST_CHUNK, _LARGEST_CHUNK, _CHUNK_SECONDS = 8, 1000, 2
_CHUNK_BYTES = 2 * 2**20  # of a tar's members, which travel in their chunk
_DEATHS_TO_BLAME, _CRASHED = 2, "reading it crashed a worker, or exhausted its memory or time"
_MOST_CRASHES_UNPROVEN = 16

type Chunk = list[ImageRef]
type Reading = Callable[[Spotter, Chunk], worker.Read]


class Job:
    """`finished` counts the plan's images. `read` counts rows, which are more where an image was a document."""

    def __init__(
        self,
        plan: Plan,
        writer: Writer,
        model: ModelFolder,
        options: Options,
        kept: pa.Schema,
        fleet: Fleet,
        progress: Progress,
    ) -> None:
        self._plan, self._writer, self._model, self._options = plan, writer, model, options
        self._kept, self._schema = kept, image_tables.result_schema(kept)
        self._fleet, self._progress = fleet, progress
        self._chunks_may_grow = not (fleet.batch_size or fleet.decoders)
        self.finished = self.read = self.errors = self.words = self.with_unread = self.workers = 0
        self.busy_seconds = 0.0
        self._sample: int | None = None

    @property
    def _total(self) -> int:
        return min(self._sample or self._plan.missing, self._plan.missing)

    def run(self, sample: int | None) -> None:
        self._sample, refs = sample, self._plan.sample(sample) if sample else iter(self._plan)
        try:
            if first := next(refs, None):
                self._fit_fleet(first)
                lost = self._pass(self._chunks(chain([first], refs)), self._fleet, worker.read)
                self._isolate([[ref] for chunk in lost for ref in chunk])
        finally:
            self._writer.commit()

    def _fit_fleet(self, first: ImageRef) -> None:
        from spotting_pipelines.execution import cluster

        resources = cluster.connect(wants_gpu=bool(self._fleet.gpus))
        self._fleet = fleet = self._fleet.fitted(resources)
        if first.content is None and os.path.exists(path := image_tables.table_of(first.file.path)):
            cluster.require_visible(resources, path, "the lake")
        self.workers = fleet.ready_workers
        if self._plan.is_counted:
            useful = max(-(-self._total // _SMALLEST_CHUNK), fleet.min_workers)
            self._fleet = replace(fleet, max_workers=min(fleet.max_workers or 1, useful))

    @property
    def _proven(self) -> int:
        """How many images show that reading works: those read well now, and those done before."""
        return self.read - self.errors + self._plan.images - self._plan.missing

    @property
    def _largest_chunk(self) -> int:
        """Ray's work on the driver is the same for a chunk of any size, so fast workers get larger ones."""
        pace = self.finished / max(self.busy_seconds, 1e-3) if self._chunks_may_grow else 0
        return max(self._fleet.batch_size or _SMALLEST_CHUNK, min(int(_CHUNK_SECONDS * pace), _LARGEST_CHUNK))

    def _chunks(self, refs: Iterator[ImageRef]) -> Iterator[Chunk]:
        """Small at first, for an early first file, and at the end, so that the workers finish together."""
        issued = 0
        while True:
            left = self._total - issued if self._plan.is_counted else issued
            size = max(min(issued, left) // (2 * self.workers), _SMALLEST_CHUNK)
            size, chunk, held = min(size, self._largest_chunk), [], 0
            for ref in refs:
                chunk.append(ref)
                held += 0 if ref.content is None else sources.held_bytes(ref)
                if len(chunk) == size or held >= _CHUNK_BYTES:
                    break
            if not chunk:
                return
            issued += len(chunk)
            yield chunk

    def _pass(self, chunks: Iterable[Chunk], fleet: Fleet, read: Reading) -> list[Chunk]:
        """Returns the chunks that were lost with a worker."""
        from spotting_pipelines.execution.fanout import one_pass
        from spotting_pipelines.execution.stages import Spotters

        stages, lost = Spotters(self._model, fleet, self._options).stages(read, worker.decode), []
        for chunk, outcome in one_pass(chunks, stages):
            if outcome is None:
                lost.append(chunk)
                continue
            if outcome.is_unreached:
                worker.require_access(chunk[0], self._proven > 0)
            self._add(chunk, outcome)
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
            fatal = [ref for [ref] in lost if deaths[ref.path] == _DEATHS_TO_BLAME]
            idle_passes = 0 if started else idle_passes + 1
            if idle_passes == _DEATHS_TO_BLAME or len(fatal) > max(_MOST_CRASHES_UNPROVEN, self._proven):
                raise SpotError(f"workers keep dying, with {len(lost):,} images left; what is done is kept")
            for ref in fatal:
                self._add([ref], worker.failed(ref, model_id(self._model), _CRASHED))
            singles = [[ref] for [ref] in lost if deaths[ref.path] < _DEATHS_TO_BLAME]

    def _add(self, chunk: Chunk, outcome: worker.Read) -> None:
        rows = outcome.rows
        if self._kept:
            values = image_tables.kept_values([chunk[at].file for at in outcome.origins], self._kept)
            rows = pa.table([*rows.columns, *values.columns], schema=self._schema)
        for path, version, count in outcome.documents:
            self._writer.count_parts(path, version, count)
        self._writer.add(rows)
        self.finished += len(chunk)
        self.read += len(rows)
        self.errors += len(rows) - rows["error"].null_count
        self.words += pc.sum(pc.list_value_length(rows["words"])).as_py()
        self.with_unread += pc.sum(pc.greater(pc.list_value_length(rows["unread"]), 0)).as_py()
        self.busy_seconds += outcome.seconds
        self._progress(self.finished, self._total)


def _announced(begun: Any, read: Reading, spotter: Spotter, chunk: Chunk) -> worker.Read:
    begun.put(chunk[0].path)
    return read(spotter, chunk)
