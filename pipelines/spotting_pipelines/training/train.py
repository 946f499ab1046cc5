"""Trains a run on Ray Train, logs it to MLflow and registers its model."""

import math
import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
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
from spotting_pipelines.execution import cluster, ray_internals, startup
from spotting_pipelines.tracking import tracking
from spotting_pipelines.tracking.registration import register, reserve_name
from spotting_pipelines.training.worker import Shares, work

_ATTEMPTS = 3  # in a row, without a new checkpoint
_MAX_WORKERS_PER_CPU = 4
_REGISTERING_SECONDS = 5  # set aside from a budget in minutes
_START_TIMEOUT_SECONDS = 60  # Ray Train's, for one try at placing the workers

# The loop is not on a worker's main thread, so glibc would give its memory back after each step and fault it in again.
_WORKER_ENVIRONMENT = {"MALLOC_TOP_PAD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def train(run: Run, reporter: Reporter, workers: int | None = None, pause_after: float = 0) -> str | None:
    """Start or resume. Returns the registered model's URI, or None if the run is paused.

    `workers` defaults to one for each GPU, or one where there is none.
    """
    if run.is_finished:
        return register(run, tracking.TrackedRun(run))
    reserve_name(run.recipe.name)
    resources = cluster.connect()
    workers = workers or max(resources.gpus, 1)
    use_gpu = resources.gpus > 0
    resources = _with_room(workers, use_gpu)
    if resources.has_several_nodes and tracking.is_embedded():
        raise SpotError("training on several nodes needs a tracking server; set MLFLOW_TRACKING_URI")
    cluster.require_shared(resources, run.folder, "the run (--storage)")
    for location in (*(shards.location for shards in run.data), *chain(*astuple(run.recipe.assets))):
        cluster.require_visible(resources, location, "data and assets")
    if resources.has_several_nodes:
        ray_internals.pin_ray_data_here()
    tracked = tracking.TrackedRun(run)
    tracked.client.update_run(tracked.id, "RUNNING")
    status = "FAILED"
    try:
        with _relayed(tracked, reporter) as queue:
            _fit(replace(run, opened_at=run.opened_at - _REGISTERING_SECONDS), queue, workers, use_gpu, pause_after)
        status = "FINISHED" if run.is_finished else "KILLED"
        return register(run, tracked) if run.is_finished else None
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        tracked.client.set_terminated(tracked.id, status)


def _with_room(workers: int, use_gpu: bool) -> cluster.Cluster:
    needs = {"CPU": 1 / _MAX_WORKERS_PER_CPU, "GPU": int(use_gpu)}
    return cluster.connect(wants_gpu=use_gpu).with_room_for([needs] * workers)


def _shares(resources: cluster.Cluster, workers: int, use_gpu: bool) -> Shares:
    """Training workers never reserve every CPU: Ray Data would be left none, and they would wait for ever."""
    cpus_each = resources.cpus_per_gpu if use_gpu else resources.cpus / workers
    threads = 1 if use_gpu else max(1, min(int(cpus_each), resources.smallest_node_cpus))
    reserved = min(threads, 0.75 * cpus_each)
    if reserved > 1:
        reserved = int(reserved)  # Ray takes fractions only of one
    if resources.is_embedded and workers == 1 and not use_gpu and threads < CORES_TO_A_LOADER:
        # No core is spare, and Ray Data's helpers would cost a tenth of the rate.
        return Shares(threads, reserved, loaders=0, loader_cpus=0)
    spare = cpus_each - reserved
    return Shares(threads, reserved, loaders=max(1, int(spare)), loader_cpus=min(1, spare / 2))


@contextmanager
def _relayed(tracked: tracking.TrackedRun, reporter: Reporter) -> Iterator[Queue]:
    """A queue whose reports go to MLflow and to the caller's reporter.

    `ray.train.report` would make every worker wait at each report, and ends at Ray's controller, not at the driver.
    """
    queue = Queue(actor_options=cluster.beside_driver())

    def relay() -> None:
        while message := queue.get():
            try:
                _report(tracked, reporter, message)
            except Exception as error:  # Training goes on, since its checkpoints do not depend on MLflow.
                warnings.warn(f"some metrics are not in MLflow ({type(error).__name__})", stacklevel=1)

    listener = threading.Thread(target=relay, daemon=True)
    listener.start()
    try:
        yield queue
    finally:
        queue.put(None)
        listener.join()
        queue.shutdown()


def _report(tracked: tracking.TrackedRun, reporter: Reporter, message: tuple[object, ...]) -> None:
    match message:
        case "progress", int(step), float(share), dict(metrics):
            reporter.progress(step, share, metrics)
            tracked.log(step, metrics)
        case "validated", int(step), dict(scores), Image.Image() as picture:
            reporter.validated(step, scores, picture)
            tracked.log(step, scores)
            tracked.log_picture(step, picture)


def _fit(run: Run, queue: Queue, workers: int, use_gpu: bool, pause_after: float) -> None:
    """After a failure it starts again from the last checkpoint, on the nodes that are there by then.

    Ray Train's `max_failures` would ask for the lost node's CPUs again, and count failures over the whole run.
    """
    from ray.train import TrainingFailedError

    failures = 0
    checkpoint = files.describe(run.checkpoint).version
    while True:
        try:
            return _attempt(run, queue, workers, use_gpu, pause_after)
        except TrainingFailedError as failure:
            for error in getattr(failure, "worker_failures", {}).values():
                if isinstance(error, SpotError):
                    raise error from None
            earlier, checkpoint = checkpoint, with_retries(files.describe, run.checkpoint).version
            failures = failures + 1 if checkpoint == earlier else 0
            if failures == _ATTEMPTS:
                reason = str(failure).strip().splitlines()[-1]
                message = f"training failed {_ATTEMPTS} times in a row ({reason}); the same command resumes it"
                raise SpotError(message) from failure


def _attempt(run: Run, queue: Queue, workers: int, use_gpu: bool, pause_after: float) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    from spotting_pipelines.training.loopback_group import LoopbackConfig

    resources = _with_room(workers, use_gpu)
    startup.quieten()
    shares = _shares(resources, workers, use_gpu)
    fs, storage = files.resolve(files.join(run.folder, "ray"))
    tries_to_start = math.ceil(cluster.wait_seconds() / _START_TIMEOUT_SECONDS)
    trainer = TorchTrainer(
        work,
        train_loop_config={"run": run, "shares": shares, "queue": queue, "pause_after": pause_after},
        torch_config=LoopbackConfig() if resources.is_embedded else TorchConfig(),
        scaling_config=ScalingConfig(  # type: ignore[call-arg]
            num_workers=workers,
            use_gpu=use_gpu,
            label_selector=(resources.gpu_selector or None) if use_gpu else None,
            resources_per_worker={"CPU": shares.cpus},
            placement_strategy="PACK" if use_gpu else "SPREAD",
        ),
        # The loop resumes from the run's own checkpoint, which `--local` shares, so to Ray each attempt is new.
        run_config=RunConfig(
            name=uuid.uuid4().hex[:12],
            storage_path=storage,
            worker_runtime_env={"env_vars": _WORKER_ENVIRONMENT},
            storage_filesystem=None if files.is_local(run.folder) else PyFileSystem(FSSpecHandler(fs)),
            failure_config=FailureConfig(controller_failure_limit=tries_to_start),  # type: ignore[call-arg]
        ),
    )
    trainer.fit()
