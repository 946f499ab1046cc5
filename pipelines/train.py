"""Trains a run on Ray Train, logs it to MLflow and registers its model."""

import threading
import uuid

from PIL import Image
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.util.queue import Queue

from pipelines import cluster, tracking
from pipelines.registration import register
from pipelines.train_worker import Shares, work
from spotting import files
from spotting.errors import SpotError
from spotting.training.reporting import Reporter
from spotting.training.run import Run

_ATTEMPTS = 3


def train(run: Run, reporter: Reporter, workers: int | None = None, pause_after: float = 0) -> str | None:
    """Start or resume. Returns the registered model's URI, or None if the run is paused.

    `workers` defaults to one for each GPU, or one where there is none.
    """
    if run.is_finished:
        return register(run, tracking.TrackedRun(run))
    resources = cluster.connect()
    workers = workers or max(resources.gpus, 1)
    if resources.gpus and workers > resources.gpus:
        raise SpotError(f"{workers} workers need a GPU each, and the cluster has {resources.gpus}")
    if resources.nodes > 1 and tracking.is_embedded():
        raise SpotError("training on several nodes needs a tracking server; set MLFLOW_TRACKING_URI")
    cluster.require_shared(resources, run.folder, "the run (--storage)")
    tracked = tracking.TrackedRun(run)
    tracked.client.update_run(tracked.id, "RUNNING")
    status = "FAILED"
    try:
        _fit(run, _Relay(tracked, reporter), resources, workers, pause_after)
        status = "FINISHED" if run.is_finished else "KILLED"
        return register(run, tracked) if run.is_finished else None
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        tracked.client.set_terminated(tracked.id, status)


def _shares(resources: cluster.Cluster, workers: int) -> Shares:
    """Training workers never reserve every CPU: Ray Data would be left none, and they would wait for ever."""
    each = max(resources.cpus, 1) / workers
    threads = 1 if resources.gpus else max(1, min(int(each), resources.smallest_node_cpus))
    cpus = min(threads, 0.75 * each)
    cpus = int(cpus) if cpus > 1 else cpus
    return Shares(threads, cpus, max(1, int(each - cpus)), min(1, (each - cpus) / 2))


class _Relay:
    """Takes the first worker's reports off a queue, to MLflow and to the caller's reporter."""

    def __init__(self, tracked: tracking.TrackedRun, reporter: Reporter) -> None:
        self._tracked, self._reporter = tracked, reporter
        self.queue = Queue(actor_options={"num_cpus": 0})
        self.failure: Exception | None = None

    def run(self) -> None:
        while message := self.queue.get():
            try:
                self._handle(*message)
            except Exception as error:  # Training goes on, since its checkpoints do not depend on MLflow.
                self.failure = self.failure or error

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


def _fit(run: Run, relay: _Relay, resources: cluster.Cluster, workers: int, pause_after: float) -> None:
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    from pipelines.loopback_group import LoopbackConfig

    cluster.quieten()
    shares, (fs, storage) = _shares(resources, workers), files.resolve(files.join(run.folder, "ray"))
    config = {"run": run, "shares": shares, "queue": relay.queue, "pause_after": pause_after}
    scaling = ScalingConfig(num_workers=workers, use_gpu=resources.gpus > 0, resources_per_worker={"CPU": shares.cpus})
    group = LoopbackConfig() if resources.is_embedded else TorchConfig()
    remote = None if files.is_local(run.folder) else PyFileSystem(FSSpecHandler(fs))
    for attempt in range(1, _ATTEMPTS + 1):
        # The loop resumes from the run's own checkpoint, which `--local` shares, so to Ray each attempt is new.
        place = RunConfig(name=uuid.uuid4().hex[:12], storage_path=storage, storage_filesystem=remote)
        listener = threading.Thread(target=relay.run, daemon=True)
        listener.start()
        crash = None
        try:
            TorchTrainer(
                work, train_loop_config=config, torch_config=group, scaling_config=scaling, run_config=place
            ).fit()
        except TrainingFailedError as error:
            crash = error
        relay.queue.put(None)
        listener.join()
        if relay.failure:
            raise relay.failure
        if not crash:
            break
        if attempt == _ATTEMPTS:
            raise crash
    relay.queue.shutdown()
