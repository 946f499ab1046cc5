"""Runs plain Python work on Ray Data. Each payload is one task, and results come back as they finish."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
import pyarrow as pa
import ray
import ray.data
from ray import exceptions

from pipelines.cluster import Cluster
from spotting import Spotter
from spotting.errors import SpotError
from spotting.models.folder import ModelFolder

Payload = TypeVar("Payload")
Outcome = TypeVar("Outcome")
_CRASH_RETRIES = 3
_DEATHS = (
    exceptions.RayActorError,
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.OutOfMemoryError,
)


def in_tasks(work: Callable[[Payload], Outcome], payloads: Sequence[Payload]) -> Iterator[Outcome]:
    return _outcomes(payloads, lambda block: _apply(work, block), num_cpus=1, max_retries=0)


def with_spotters(
    cluster: Cluster,
    model: ModelFolder,
    work: Callable[[Spotter, Payload], Outcome],
    payloads: Sequence[Payload],
) -> Iterator[Outcome]:
    """As `in_tasks`, on a worker for each GPU or else each core. A worker loads the model once."""
    if not payloads:
        return
    threads = max(1, min(cluster.cpus // cluster.gpus, cluster.smallest_node_cpus, 8)) if cluster.gpus else 1
    contents, device = ray.put(model.contents()), "cuda" if cluster.gpus else "cpu"

    class Worker:
        spotter: Spotter | None = None

        def __call__(self, block: pa.Table) -> pa.Table:
            return _apply(self._work, block)

        def _work(self, payload: Any) -> Any:
            # Loaded on first use, so that a damaged model is reported as such and not as a dead worker.
            if self.spotter is None:
                folder = ModelFolder.from_files(ray.get(contents))
                self.spotter = Spotter.load(folder.path, device=device, threads=threads)
            return work(self.spotter, payload)

    workers = min(cluster.gpus or max(cluster.cpus, 1), len(payloads))
    yield from _outcomes(
        payloads,
        Worker,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
        num_cpus=threads,
        num_gpus=min(cluster.gpus, 1),
        max_restarts=0,
    )


def _outcomes(payloads: Sequence[Any], call: Any, **options: Any) -> Iterator[Any]:
    """After a worker dies, what is unfinished starts again. Left alone, Ray Data would retry a crash for ever."""
    unfinished, fruitless = dict(enumerate(payloads)), 0
    while unfinished:
        items = [{"pickled": pickle.dumps(item)} for item in unfinished.items()]
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        mapped = dataset.map_batches(call, batch_size=None, batch_format="pyarrow", **options)
        try:
            for block in mapped.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for number, outcome in _unpacked(block):
                    if isinstance(outcome, SpotError):
                        raise outcome
                    del unfinished[number]
                    yield outcome
        except _DEATHS as error:
            fruitless = fruitless + 1 if len(unfinished) == len(items) else 0
            if fruitless == _CRASH_RETRIES:
                raise SpotError(
                    f"workers keep dying with {len(unfinished)} tasks left; what is done is kept"
                ) from error


def _apply(work: Callable[[Any], Any], block: pa.Table) -> pa.Table:
    """A SpotError travels as a value, so that the user gets its one line and not Ray's traceback."""
    cv2.setNumThreads(0)
    try:
        return _block([(number, work(payload)) for number, payload in _unpacked(block)])
    except SpotError as error:
        return _block([(None, error)])


def _block(values: list[Any]) -> pa.Table:
    return pa.table({"pickled": pa.array(map(pickle.dumps, values), pa.large_binary())})


def _unpacked(block: pa.Table) -> list[Any]:
    return [pickle.loads(value) for value in block["pickled"].to_pylist()]
