"""Plain Python functions as stages of Ray Data. A block holds numbered payloads or outcomes, pickled."""

import pickle
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import ray
import ray.data

from spotting import Spotter
from spotting.errors import SpotError, is_not_a_bug
from spotting.models.folder import ModelFolder
from spotting.options import Options
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fleet import Fleet

COLUMN = "pickled"
_READER_BUFFER_BYTES = 2**22  # of payloads and outcomes, for each worker
_TASK_BUFFER_BYTES = 2**28
_ROOM_TO_GROW = 64  # workers that have buffers before their nodes have come


class Stage(NamedTuple):
    """The arguments of a `map_batches`, and how much of Ray's object store its blocks need."""

    call: Any
    options: dict[str, Any]
    buffer_bytes: int

    def after(self, dataset: ray.data.Dataset) -> ray.data.Dataset:
        return dataset.map_batches(self.call, batch_size=None, batch_format="pyarrow", **self.options)


def task_stage(work: Callable[[Any], Any], max_tasks: int | None = None) -> Stage:
    options = {"num_cpus": 1, "max_retries": 0, "compute": ray.data.TaskPoolStrategy(size=max_tasks)}
    return Stage(lambda block: _apply(work, block), options, (max_tasks or 1) * _TASK_BUFFER_BYTES)


@dataclass(frozen=True)
class Spotters:
    """A pool of actors that each load the model once."""

    model: ModelFolder
    fleet: Fleet  # fitted
    options: Options

    def stages(self, work: Callable[[Spotter, Any], Any], decode: Callable[[Any], Any] | None = None) -> list[Stage]:
        decoding = [task_stage(decode, self.fleet.decoders)] if decode and self.fleet.decoders else []
        return [*decoding, self.stage(work)]

    def stage(self, work: Callable[[Spotter, Any], Any]) -> Stage:
        """A dead worker's tasks fail. Ray's own restarts never give up, and any number of them prints an error."""
        fleet = self.fleet
        max_size = fleet.max_workers or 1
        pool = ray.data.ActorPoolStrategy(
            min_size=fleet.min_workers,
            max_size=max_size,
            initial_size=min(fleet.ready_workers, max_size),
            max_tasks_in_flight_per_actor=2,
        )
        shared = ray.put((self.model.contents(), self.options))
        options = {
            "fn_constructor_args": (work, shared, "cuda" if fleet.gpus else "cpu", fleet.threads),
            "compute": pool,
            "num_cpus": fleet.threads,
            "num_gpus": fleet.gpus,
            "label_selector": cluster.connect().gpu_selector if fleet.gpus else None,
            "max_restarts": 0,
            "max_task_retries": 0,
        }
        buffered_workers = min(max_size, max(4 * fleet.ready_workers, _ROOM_TO_GROW))
        return Stage(_Reader, options, buffered_workers * _READER_BUFFER_BYTES)


class _Reader:
    def __init__(self, work: Callable[[Spotter, Any], Any], shared: ray.ObjectRef, device: str, threads: int) -> None:
        contents, options = ray.get(shared)
        try:
            spotter = Spotter.load(ModelFolder.from_files(contents).path, device=device, threads=threads)
            spotter.options = options
            # If this crashes, it is the worker's start that fails, and no image is blamed.
            list(spotter.read_many(iter([np.zeros((64, 64, 3), np.uint8)])))
            self._work: Callable[[Any], Any] = partial(work, spotter)
        except Exception as error:
            self._work = partial(_raise, error)

    def __call__(self, block: pa.Table) -> pa.Table:
        return _apply(self._work, block)


def _raise(error: Exception, _: Any) -> None:
    raise error


def _apply(work: Callable[[Any], Any], block: pa.Table) -> pa.Table:
    """An error travels as a value: the user gets its one line, and Ray sees only the deaths of workers."""
    cv2.setNumThreads(0)
    outcomes = []
    for number, payload in unpacked(block):
        try:
            outcome = payload if isinstance(payload, Exception) else work(payload)
        except Exception as error:
            outcome = SpotError(error) if is_not_a_bug(error) else RuntimeError(traceback.format_exc())
        outcomes.append((number, outcome))
    return as_block(map(pickle.dumps, outcomes))


def as_block(pickles: Iterable[bytes]) -> pa.Table:
    return pa.table({COLUMN: pa.array(pickles, pa.large_binary())})


def as_dataset(pickles: list[bytes]) -> ray.data.Dataset:
    """A block, and so a task, for each."""
    return ray.data.from_items([{COLUMN: one} for one in pickles], override_num_blocks=len(pickles) or 1)


def unpacked(block: pa.Table) -> list[tuple[int, Any]]:
    return [pickle.loads(value) for value in block[COLUMN].to_pylist()]


def outcomes_of(dataset: ray.data.Dataset) -> Iterable[tuple[int, Any]]:
    """As they finish. A worker's error is raised here."""
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for number, outcome in unpacked(block):
            if isinstance(outcome, Exception):
                raise outcome
            yield number, outcome
