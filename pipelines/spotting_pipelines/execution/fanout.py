"""Scoring's way through Ray Data: a stream of payloads, each of which gives its outcome once or is known to be lost.

Ray's own retries would run a crashing image again and again, and not say which it was.
"""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.util.queue import Queue

from spotting.errors import SpotError
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.mapping import in_tasks, with_spotters
from spotting_pipelines.execution.stages import Spotters, Stage, as_block, as_dataset, outcomes_of

__all__ = ["Spotters", "in_tasks", "one_pass", "with_spotters"]

_MAX_FAILED_STARTS = 3
_LISTED_AT_ONCE = 12  # fewer payloads than this are not worth a stream's two processes
_RELAY_POLL_SECONDS = 0.05
_GROUP_SIZE = 4  # payloads in one message to the relay


def one_pass[Payload](
    payloads: Iterable[Payload], stages: list[Stage], sent: Callable[[Payload], Any] = lambda payload: payload
) -> Iterator[tuple[Payload, Any]]:
    """Each payload once, with its outcome, or at the end with None if its worker died. It may be a stream."""
    source = _Source(payloads, sent)
    failed_starts = 0
    while True:
        failed_starts += 1
        # A worker that dies as it starts, as when its node is lost, fails the whole dataset.
        with suppress(ray.exceptions.RayActorError, ray.exceptions.ObjectLostError), source.dataset() as dataset:
            for number, outcome in outcomes_of(_through(stages, dataset)):
                if number in source.unfinished:
                    failed_starts = 0
                    yield source.unfinished.pop(number), outcome
            if source.is_spent:
                break
        if failed_starts == _MAX_FAILED_STARTS:
            raise SpotError("workers keep dying as they start; what is done is kept, and RAY_TMPDIR keeps Ray's logs")
    yield from ((payload, None) for payload in source.unfinished.values())


def _through(stages: list[Stage], dataset: ray.data.Dataset) -> ray.data.Dataset:
    context = dataset.context
    context.max_errored_blocks = -1  # so a dead worker's blocks are dropped
    context.target_max_block_size = 1  # so each payload is a block of its own
    memory = sum(stage.buffer_bytes for stage in stages)
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=memory)
    for stage in stages:
        dataset = stage.after(dataset)
    return dataset


class _Source:
    """Numbers the payloads, and holds each until it has an outcome."""

    def __init__(self, payloads: Iterable[Any], sent: Callable[[Any], Any]) -> None:
        self.unfinished: dict[int, Any] = {}
        self.is_spent = False
        self._payloads = enumerate(payloads)
        self._sent = sent
        self._lock = threading.Lock()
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
            yield as_dataset(known)
            return
        beside_driver = cluster.beside_driver()
        relay = Queue(4, actor_options=beside_driver)
        is_over = threading.Event()
        faults = []

        def fill(group: list[bytes]) -> None:
            """An empty group ends the stream."""
            while not is_over.is_set():
                try:
                    # A put that times out sends its group for nothing, and the queue's process keeps it.
                    if relay.full():
                        is_over.wait(_RELAY_POLL_SECONDS)
                        continue
                    relay.put(group)
                    if not group:
                        return
                    group = self._pickled(self._take(_GROUP_SIZE))
                except Exception as error:
                    faults.append(error)
                    group = []

        def drain(_: pa.Table) -> Iterator[pa.Table]:
            while group := relay.get():
                yield from (as_block([item]) for item in group)

        filler = threading.Thread(target=fill, args=(known or self._pickled(self._take(_GROUP_SIZE)),), daemon=True)
        filler.start()
        try:
            yield ray.data.from_items([0]).map_batches(
                drain, batch_size=None, batch_format="pyarrow", max_retries=0, **beside_driver
            )
        finally:
            is_over.set()
            filler.join(2)
            relay.shutdown(force=True)
        if faults:
            raise faults[0]
