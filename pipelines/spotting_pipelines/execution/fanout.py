"""Runs plain Python work on Ray Data. Each payload is one task, and results come back as they finish."""

import pickle
import queue
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.util.queue import Queue

from spotting import Spotter
from spotting.errors import SpotError, is_not_a_bug
from spotting.models.folder import ModelFolder
from spotting.options import Options
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fleet import Fleet

_CRASH_RETRIES = 3
_LISTED_AT_ONCE = 12  # fewer payloads than this are not worth a stream's two processes
_BUFFER_BYTES = 2**22  # of payloads and outcomes, for each worker


class Stage(NamedTuple):
    call: Any
    options: dict[str, Any]
    workers: int = 1
    buffer_bytes: int = _BUFFER_BYTES


def in_tasks[Payload, Outcome](work: Callable[[Payload], Outcome], payloads: Sequence[Payload]) -> Iterator[Outcome]:
    return _until_done(payloads, [_tasks(work)])


def with_spotters[Payload, Outcome](
    resources: cluster.Cluster,
    model: ModelFolder,
    work: Callable[[Spotter, Payload], Outcome],
    payloads: Sequence[Payload],
) -> Iterator[Outcome]:
    """As `in_tasks`, on a worker for each GPU or else each core. A worker loads the model once."""
    fleet = Fleet(max_workers=max(len(payloads), 1)).fitted(resources)
    return _until_done(payloads, Spotters(model, fleet, Options.of(model.config, {})).stages(work))


def _tasks(work: Callable[[Any], Any], most: int | None = None) -> Stage:
    options = {"num_cpus": 1, "max_retries": 0, "compute": ray.data.TaskPoolStrategy(size=most)}
    return Stage(lambda block: _apply(work, block), options, most or 1, 2**28)


@dataclass(frozen=True)
class Spotters:
    model: ModelFolder
    fleet: Fleet  # fitted
    options: Options

    def stages(self, work: Callable[[Spotter, Any], Any], decode: Callable[[Any], Any] | None = None) -> list[Stage]:
        fleet, most = self.fleet, self.fleet.max_workers or 1
        shared = ray.put((self.model.contents(), self.options))
        pool = {"min_size": fleet.min_workers, "max_size": most, "max_tasks_in_flight_per_actor": 2}
        ready = cluster.connect()
        at_hand = int(ready.gpus / fleet.gpus) if fleet.gpus else (ready.cpus - fleet.decoders) // (fleet.threads or 1)
        options = {
            "fn_constructor_args": (work, shared, "cuda" if fleet.gpus else "cpu", fleet.threads),
            "compute": ray.data.ActorPoolStrategy(initial_size=min(max(at_hand, fleet.min_workers), most), **pool),
            "num_cpus": fleet.threads,
            "num_gpus": fleet.gpus,
            # Ray Data replaces a dead worker. If Ray restarted it, its task would crash it again, for ever.
            "max_restarts": 0,
        }
        return [*([_tasks(decode, fleet.decoders)] if decode and fleet.decoders else []), Stage(_Reader, options, most)]


class _Reader:
    def __init__(self, work: Callable[[Spotter, Any], Any], shared: ray.ObjectRef, device: str, threads: int) -> None:
        contents, options = ray.get(shared)
        try:
            spotter = Spotter.load(ModelFolder.from_files(contents).path, device=device, threads=threads)
            spotter.options = options
            # If this crashes, it is the worker's start that fails, and no image is blamed.
            list(spotter.read_many(iter([np.zeros((64, 64, 3), np.uint8)])))
            self._work = partial(work, spotter)
        except SpotError as error:
            self._work = partial(_raise, error)

    def __call__(self, block: pa.Table) -> pa.Table:
        return _apply(self._work, block)


def _raise(error: Exception, _: Any) -> None:
    raise error


def _until_done(payloads: Sequence[Any], stages: list[Stage]) -> Iterator[Any]:
    fruitless = 0
    while payloads:
        lost = []
        for payload, outcome in one_pass(payloads, stages):
            if outcome is None:
                lost.append(payload)
            else:
                yield outcome
        if (fruitless := fruitless + 1 if len(lost) == len(payloads) else 0) == _CRASH_RETRIES:
            raise SpotError(f"workers keep dying with {len(lost)} tasks left; what is done is kept")
        payloads = lost


def one_pass[Payload](
    payloads: Iterable[Payload], stages: list[Stage], sent: Callable[[Payload], Any] = lambda payload: payload
) -> Iterator[tuple[Payload, Any]]:
    """Each payload once, with its outcome, or at the end with None if its worker died. It may be a stream."""
    source, fruitless = _Source(payloads, sent), 0
    while True:
        fruitless += 1
        # A worker that dies as it starts, as when its node is lost, fails the whole dataset.
        with suppress(ray.exceptions.RayActorError, ray.exceptions.ObjectLostError), source.dataset() as dataset:
            for number, outcome in _outcomes(dataset, stages):
                if isinstance(outcome, Exception):
                    raise outcome
                if number in source.unfinished:
                    fruitless = 0
                    yield source.unfinished.pop(number), outcome
            if source.is_spent:
                break
        if fruitless == _CRASH_RETRIES:
            raise SpotError("workers keep dying as they start; what is done is kept, and Ray's logs say more")
    yield from ((payload, None) for payload in source.unfinished.values())


def _outcomes(dataset: ray.data.Dataset, stages: list[Stage]) -> Iterator[tuple[int, Any]]:
    context = dataset.context
    context.max_errored_blocks, context.target_max_block_size = -1, 1  # so each payload is a block of its own
    memory = sum(stage.workers * stage.buffer_bytes for stage in stages)
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=memory)
    for stage in stages:
        dataset = dataset.map_batches(stage.call, batch_size=None, batch_format="pyarrow", **stage.options)
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from _unpacked(block)


class _Source:
    """Numbers the payloads, and holds each until it has an outcome."""

    def __init__(self, payloads: Iterable[Any], sent: Callable[[Any], Any]) -> None:
        self.unfinished: dict[int, Any] = {}
        self.is_spent, self._payloads, self._sent, self._lock = False, enumerate(payloads), sent, threading.Lock()
        self._take(len(payloads) + 1 if isinstance(payloads, Sequence) else _LISTED_AT_ONCE)

    def _take(self, count: int) -> list[tuple[int, Any]]:
        with self._lock:
            taken = list(islice(self._payloads, count))
            self.unfinished.update(taken)
            self.is_spent = len(taken) < count
        return taken

    def _pickled(self, numbered: Iterable[tuple[int, Any]]) -> list[bytes]:
        return [pickle.dumps((number, self._sent(payload))) for number, payload in numbered]

    @contextmanager
    def dataset(self) -> Iterator[ray.data.Dataset]:
        """All that has no outcome yet. Ray Data takes no stream from the driver, so a task relays it from a queue."""
        with self._lock:
            known = self._pickled(self.unfinished.items())
        if self.is_spent:
            yield ray.data.from_items([{"pickled": item} for item in known], override_num_blocks=len(known) or 1)
            return
        near, is_over, faults = cluster.beside_driver(), threading.Event(), []
        relay = Queue(4, actor_options=near)

        def fill(group: list[bytes]) -> None:
            while not is_over.is_set():
                try:
                    relay.put(group, timeout=0.5)
                    if not group:
                        return
                    group = self._pickled(self._take(4))
                except queue.Full:
                    continue
                except Exception as error:
                    faults.append(error)
                    group = []

        def drain(_: pa.Table) -> Iterator[pa.Table]:
            while group := relay.get():
                yield from (pa.table({"pickled": pa.array([item], pa.large_binary())}) for item in group)

        (thread := threading.Thread(target=fill, args=(known or self._pickled(self._take(4)),), daemon=True)).start()
        try:
            yield ray.data.from_items([0]).map_batches(
                drain, batch_size=None, batch_format="pyarrow", max_retries=0, **near
            )
        finally:
            is_over.set()
            thread.join(2)
            relay.shutdown(force=True)
        if faults:
            raise faults[0]


def _apply(work: Callable[[Any], Any], block: pa.Table) -> pa.Table:
    """An error travels as a value: the user gets its one line, and Ray Data drops only the blocks of dead workers."""
    cv2.setNumThreads(0)
    outcomes = []
    for number, payload in _unpacked(block):
        try:
            outcomes.append((number, payload if isinstance(payload, Exception) else work(payload)))
        except Exception as error:
            outcomes.append((number, SpotError(error) if is_not_a_bug(error) else RuntimeError(traceback.format_exc())))
    return pa.table({"pickled": pa.array(map(pickle.dumps, outcomes), pa.large_binary())})


def _unpacked(block: pa.Table) -> list[Any]:
    return [pickle.loads(value) for value in block["pickled"].to_pylist()]
