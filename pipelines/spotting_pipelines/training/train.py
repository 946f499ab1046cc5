"""Trains a run on Ray Train, logs it to MLflow and registers its model."""

import threading
import uuid
import warnings
from dataclasses import astuple
from itertools import chain

from PIL import Image
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.util.queue import Queue

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.retry import with_retries
from spotting.training.batches import CORES_TO_A_LOADER
from spotting.training.reporting import Reporter
from spotting.training.run import Run
from spotting_pipelines.execution import cluster
from spotting_pipelines.tracking import tracking
from spotting_pipelines.tracking.registration import register
from spotting_pipelines.training.worker import Shares, work

_ATTEMPTS = 3  # in a row, without a new checkpoint
_MOST_WORKERS_TO_A_CPU = 4
_WAITS_FOR_NODES = 10  # of a minute each, in one attempt

# The loop is not on a worker's main thread, so glibc would give its memory back after each step and fault it in again.
_WORKER_ENVIRONMENT = {"MALLOC_TOP_PAD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def train(run: Run, reporter: Reporter, workers: int | None = None, pause_after: float = 0) -> str | None:
    """Start or resume. Returns the registered model's URI, or None if the run is paused.

    `workers` defaults to one for each GPU, or one where there is none.
    """
    if run.is_finished:
        return register(run, tracking.TrackedRun(run))
    resources = cluster.connect()
    workers = workers or max(resources.gpus, 1)
    if resources.most_gpus and workers > resources.most_gpus:
        raise SpotError(f"{workers} workers need a GPU each, and can never run on {resources}")
    if workers > _MOST_WORKERS_TO_A_CPU * resources.most_cpus:
        raise SpotError(f"{workers} workers can never run on {resources}")
    if resources.has_several_nodes and tracking.is_embedded():
        raise SpotError("training on several nodes needs a tracking server; set MLFLOW_TRACKING_URI")
    cluster.require_shared(resources, run.folder, "the run (--storage)")
    for location in (*(shards.location for shards in run.data), *chain(*astuple(run.recipe.assets))):
        cluster.require_visible(resources, location, "data and assets")
    if resources.has_several_nodes:
        cluster.pin_ray_data_here()
    tracked = tracking.TrackedRun(run)
    tracked.client.update_run(tracked.id, "RUNNING")
    status = "FAILED"
    try:
        _fit(run, _Relay(tracked, reporter), workers, pause_after)
        status = "FINISHED" if run.is_finished else "KILLED"
        return register(run, tracked) if run.is_finished else None
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        tracked.client.set_terminated(tracked.id, status)


def _shares(resources: cluster.Cluster, workers: int) -> Shares:
    """Training workers never reserve every CPU: Ray Data would be left none, and they would wait for ever."""
    each = max(resources.cpus, min(workers, resources.most_cpus)) / workers
    each = resources.cpus_per_gpu if resources.most_gpus else each
    threads = 1 if resources.most_gpus else max(1, min(int(each), resources.smallest_node_cpus))
    cpus = min(threads, 0.75 * each)
    cpus = int(cpus) if cpus > 1 else cpus
    if resources.is_embedded and workers == 1 and not resources.most_gpus and threads < CORES_TO_A_LOADER:
        # No core is spare, and Ray Data's helpers would cost a tenth of the rate.
        return Shares(threads, cpus, 0, 0)
    return Shares(threads, cpus, max(1, int(each - cpus)), min(1, (each - cpus) / 2))


class _Relay:
    """Takes the first worker's reports off a queue, to MLflow and to the caller's reporter."""

    def __init__(self, tracked: tracking.TrackedRun, reporter: Reporter) -> None:
        self._tracked, self._reporter = tracked, reporter
        self.queue = Queue(actor_options=cluster.beside_driver())
        self.failure: Exception | None = None

    def run(self) -> None:
        while message := self.queue.get():
            try:
                self._handle(*message)
            except Exception as error:  # Training goes on, since its checkpoints do not depend on MLflow.
                warnings.warn(f"some metrics are not in MLflow ({type(error).__name__})", stacklevel=1)

    def _handle(self, kind: str, *details: object) -> None:
        match kind, details:
            case "progress", (int(step), float(share), dict(metrics)):
                self._reporter.progress(step, share, metrics)
                self._tracked.log(step, metrics)
            case "validated", (int(step), dict(scores), Image.Image() as picture):
                self._reporter.validated(step, scores, picture)
                self._tracked.log(step, scores)
                self._tracked.log_picture(step, picture)
            case "failed", (SpotError() as error,):
                self.failure = error


def _fit(run: Run, relay: _Relay, workers: int, pause_after: float) -> None:
    """After a failure it starts again from the last checkpoint, on the nodes that are there by then."""
    fruitless, saved = 0, files.describe(run.checkpoint).version
    while True:
        listener = threading.Thread(target=relay.run, daemon=True)
        listener.start()
        crash = _attempt(run, relay.queue, workers, pause_after)
        relay.queue.put(None)
        listener.join()
        if relay.failure:
            raise relay.failure
        if not crash:
            break
        earlier, saved = saved, with_retries(files.describe, run.checkpoint).version
        if (fruitless := fruitless + 1 if saved == earlier else 0) == _ATTEMPTS:
            reason = str(crash).strip().splitlines()[-1]
            raise SpotError(f"training failed {_ATTEMPTS} times in a row ({reason}); the same command resumes it")
    relay.queue.shutdown()


def _attempt(run: Run, queue: Queue, workers: int, pause_after: float) -> Exception | None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    from spotting_pipelines.training.loopback_group import LoopbackConfig

    resources = cluster.connect()
    cluster.quieten()
    if resources.most_gpus and workers > resources.most_gpus:
        raise SpotError(f"{workers} workers need a GPU each, and what is left is {resources}; resume with fewer")
    shares, (fs, storage) = _shares(resources, workers), files.resolve(files.join(run.folder, "ray"))
    trainer = TorchTrainer(
        work,
        train_loop_config={"run": run, "shares": shares, "queue": queue, "pause_after": pause_after},
        torch_config=LoopbackConfig() if resources.is_embedded else TorchConfig(),
        scaling_config=ScalingConfig(
            num_workers=workers,
            use_gpu=resources.most_gpus > 0,
            resources_per_worker={"CPU": shares.cpus},
            placement_strategy="PACK" if resources.most_gpus else "SPREAD",
        ),
        # The loop resumes from the run's own checkpoint, which `--local` shares, so to Ray each attempt is new.
        run_config=RunConfig(
            name=uuid.uuid4().hex[:12],
            storage_path=storage,
            worker_runtime_env={"env_vars": _WORKER_ENVIRONMENT},
            storage_filesystem=None if files.is_local(run.folder) else PyFileSystem(FSSpecHandler(fs)),
            failure_config=FailureConfig(controller_failure_limit=_WAITS_FOR_NODES),  # type: ignore[call-arg]
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        return error
    return None
