"""What each Ray Train worker runs: the library's loop, fed by Ray Data."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import ray.data
import safetensors.numpy
from PIL import Image
from ray.util.queue import Queue

from spotting.models import Batch
from spotting.training.batches import BatchSource
from spotting.training.run import Run
from spotting_pipelines.execution import cluster

_STEPS_PER_DATASET, _STEPS_PER_TASK = 4000, 4


@dataclass(frozen=True, slots=True)
class Shares:
    """What each training worker has: threads and CPUs of its own, and any actors that make its batches."""

    threads: int
    cpus: float
    loaders: int
    loader_cpus: float


class QueueReporter:
    """Passes each report to the driver, which alone writes to the terminal and to MLflow."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def progress(self, step: int, share: float, metrics: dict[str, float]) -> None:
        self._queue.put(("progress", step, share, metrics))

    def validated(self, step: int, scores: dict[str, float], picture: Image.Image) -> None:
        self._queue.put(("validated", step, scores, picture))


def work(config: dict[str, Any]) -> None:
    import ray.train.torch
    import torch

    from spotting.training.loop import train

    run: Run = config["run"]
    shares: Shares = config["shares"]
    rank = ray.train.get_context().get_world_rank()
    torch.set_num_threads(shares.threads)
    cv2.setNumThreads(0)
    train(
        run,
        lambda step: batches_from(run.batches(), rank, step, shares),
        QueueReporter(config["queue"]),
        ray.train.torch.get_device(),
        config["pause_after"],
    )


def batches_from(source: BatchSource, rank: int, first_step: int, shares: Shares) -> Iterator[Batch]:
    """Each worker has a stream of its own that starts at the restored step, so a restart replays nothing."""
    if not shares.loaders:
        yield from (source.batch(rank, step) for step in count(first_step))
    shared = ray.put(source)
    gate: Any = ray.remote(_Gate).options(**cluster.beside_driver()).remote()
    ahead = 2 * _STEPS_PER_TASK * (shares.loaders + 1)
    gate.open_to.remote(first_step + ahead)
    for start in count(first_step, _STEPS_PER_DATASET):
        # `range` and `from_arrow` run tasks that wait for a whole free CPU, which a small machine may never have.
        numbers = list(range(start, start + _STEPS_PER_DATASET))
        steps = ray.data.from_items(numbers, override_num_blocks=_STEPS_PER_DATASET // _STEPS_PER_TASK)
        steps.context.execution_options.preserve_order = True
        made = steps.map_batches(
            _Loader,
            fn_constructor_args=(shared, rank, gate),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=shares.loader_cpus,
            max_restarts=0,  # a loader's death fails the attempt, and attempts are bounded
            compute=ray.data.ActorPoolStrategy(size=shares.loaders),
        )
        for block in made.iter_batches(batch_size=None, batch_format="pyarrow"):
            gate.open_to.remote(block["step"][-1].as_py() + ahead)
            yield from (safetensors.numpy.load(packed) for packed in block["batch"].to_pylist())


class _Gate:
    """Keeps loaders just ahead of training. Ray Data's own back-pressure polls, which starves the loop of the GIL."""

    def __init__(self) -> None:
        self._step, self._moved = 0, asyncio.Condition()

    async def open_to(self, step: int) -> None:
        async with self._moved:
            self._step = max(self._step, step)
            self._moved.notify_all()

    async def wait(self, step: int) -> None:
        async with self._moved:
            await self._moved.wait_for(lambda: step <= self._step)


class _Loader:
    """An actor, since Ray ends a task's idle process, and with it the renderer's drawn glyphs."""

    def __init__(self, source: ray.ObjectRef, rank: int, gate: Any) -> None:
        cv2.setNumThreads(0)
        self._source: BatchSource = ray.get(source)
        self._rank, self._gate = rank, gate

    def __call__(self, block: pa.Table) -> pa.Table:
        steps = block["item"].to_pylist()
        ray.get(self._gate.wait.remote(steps[0]))
        batches = (self._source.batch(self._rank, step) for step in steps)
        plain = ({name: np.ascontiguousarray(part) for name, part in batch.items()} for batch in batches)
        return pa.table({"step": steps, "batch": pa.array(map(safetensors.numpy.save, plain), pa.large_binary())})
