"""A function over a list, as one `map_batches`. The function must be safe to repeat."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, WorkerCrashedError

from spotting import Spotter
from spotting.errors import SpotError
from spotting.models.folder import ModelFolder
from spotting.options import Options
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.execution.stages import Spotters, Stage, as_dataset, outcomes_of, task_stage

_MOST_IDLE_PASSES = 3


def in_tasks[Payload, Outcome](work: Callable[[Payload], Outcome], payloads: Sequence[Payload]) -> Iterator[Outcome]:
    """Each payload is one task. Outcomes come as they finish."""
    if payloads:
        cluster.connect()
        yield from _mapped(task_stage(work), payloads)


def with_spotters[Payload, Outcome](
    resources: cluster.Cluster,
    model: ModelFolder,
    work: Callable[[Spotter, Payload], Outcome],
    payloads: Sequence[Payload],
) -> Iterator[Outcome]:
    """As `in_tasks`, on workers for each GPU or else each core. A worker loads the model once."""
    if payloads:
        fleet = Fleet(max_workers=len(payloads)).fitted(resources)
        spotters = Spotters(model, fleet, Options.of(model.config, {}))
        yield from _mapped(spotters.stage(work), payloads)


def _mapped(stage: Stage, payloads: Sequence[Any]) -> Iterator[Any]:
    """After a worker's death, what is left is mapped again, unless several passes in a row have finished nothing."""
    left, idle_passes, reason = dict(enumerate(payloads)), 0, ""
    while left:
        if (idle_passes := idle_passes + 1) > _MOST_IDLE_PASSES:
            raise SpotError(f"workers keep dying ({reason}); what is done is kept")
        dataset = as_dataset([pickle.dumps(numbered) for numbered in left.items()])
        try:
            for number, outcome in outcomes_of(stage.after(dataset)):
                del left[number]
                idle_passes = 0
                yield outcome
        except (WorkerCrashedError, RayActorError, ObjectLostError, OutOfMemoryError) as error:
            reason = str(error).strip().splitlines()[0]
