"""Connects to the Ray cluster at $RAY_ADDRESS, or starts a private one."""

import contextlib
import logging
import os
import warnings
from dataclasses import dataclass
from typing import Any
from unittest import mock

import ray
import ray.data
from ray.util.annotations import RayDeprecationWarning

from spotting.errors import SpotError
from spotting.io import files
from spotting.spotter import usable_cores

_MOST_NODES = 1000


@dataclass(frozen=True, slots=True)
class Cluster:
    """What is there now, and the most that an autoscaler can bring."""

    cpus: int
    gpus: int
    smallest_node_cpus: int
    nodes: int
    is_embedded: bool
    most_cpus: int
    most_gpus: int
    cpus_per_gpu: float

    def __str__(self) -> str:
        return f"a cluster of at most {self.most_cpus:,} CPUs and {self.most_gpus:,} GPUs"

    @property
    def has_several_nodes(self) -> bool:
        return self.nodes > 1 or self.most_cpus > self.cpus


def connect() -> Cluster:
    """Later calls share the first one's connection."""
    if not ray.is_initialized():
        _start()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    config = ray._private.state.state.get_cluster_config()
    groups = [(dict(group.resources), group.max_count) for group in config.node_group_configs] if config else []
    return described(nodes, groups, not os.environ.get("RAY_ADDRESS"))


def described(nodes: list[dict[str, float]], groups: list[tuple[dict[str, float], int]], is_embedded: bool) -> Cluster:
    """From the live nodes' resources, and each autoscaling group's with its most nodes; -1 is no limit."""
    shapes = [*nodes, *(shape for shape, count in groups if count)]
    now = [int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU")]
    cpus, gpus = (
        max(live, int(sum(shape.get(name, 0) * (_MOST_NODES if count < 0 else count) for shape, count in groups)))
        for name, live in zip(("CPU", "GPU"), now, strict=True)
    )
    if not cpus:
        raise SpotError("the Ray cluster has no CPUs to run on, and no autoscaler to bring any")
    smallest = min(int(shape["CPU"]) for shape in shapes if shape.get("CPU"))
    per_gpu = min((shape.get("CPU", 0) / shape["GPU"] for shape in shapes if shape.get("GPU")), default=0)
    return Cluster(now[0], now[1], smallest, len(nodes), is_embedded, cpus, gpus, per_gpu)


def pin_ray_data_here() -> None:
    """Ray Data pins helpers that the whole cluster shares to the node that first uses it.

    If that is a training worker's node and it is lost, every later job fails, so the driver goes first.
    """
    from ray.data._internal.execution.node_trackers.actor_location import get_or_create_actor_location_tracker
    from ray.data._internal.stats import get_or_create_stats_actor
    from ray.data._internal.stats_summary_actor import _get_or_create_stats_summary_actor

    get_or_create_actor_location_tracker(), get_or_create_stats_actor(), _get_or_create_stats_summary_actor()


def beside_driver() -> dict[str, Any]:
    """Ray options for a helper that must last as long as the job does."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


def _start() -> None:
    address = os.environ.get("RAY_ADDRESS")
    warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    warnings.filterwarnings("ignore", category=RayDeprecationWarning)
    # Ray's processes have another current folder.
    os.environ["SPOT_HOME"] = str(files.home())
    # Ray reports a worker's death on standard output, which is for results.
    report = ray._private.worker.print_to_stdstream
    ray._private.worker.print_to_stdstream = lambda data, ignore_prefix: report(data | {"is_err": True}, ignore_prefix)
    # Ray puts the current folder first on its workers' import path, where a user's `jobs.py` would hide ours.
    with contextlib.chdir(_work_folder()):
        if address:
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
            except ConnectionError as error:
                raise SpotError(f"RAY_ADDRESS={address}: no Ray cluster answers there") from error
        else:
            # That server asks cloud metadata services where it runs, even with usage reports and the dashboard off.
            # The log monitor polls for output that nobody takes.
            with mock.patch.multiple(
                "ray._private.node.Node", start_api_server=mock.DEFAULT, start_log_monitor=mock.DEFAULT
            ):
                ray.init(
                    "local",
                    num_cpus=usable_cores(),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                )
    quieten()


def _work_folder() -> str:
    folder = files.home() / "ray"
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def quieten() -> None:
    """Keep Ray's logs in its log files, out of the terminal."""
    for name in ("ray", "ray.data", "ray.train"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler):
                handler.setLevel(logging.CRITICAL + 1)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False


def require_shared(cluster: Cluster, location: str, what: str) -> None:
    """Refuse a folder to write to that some node cannot see."""
    if cluster.has_several_nodes and files.is_local(location):
        marker = files.join(location, files.META, f"probe-{ray.get_runtime_context().get_job_id()}")
        files.write_bytes(marker, b"")
        try:
            require_visible(cluster, marker, what, location)
        finally:
            files.remove(marker)


def require_visible(cluster: Cluster, path: str, what: str, shown: str | None = None) -> None:
    """Refuse a local path that some node cannot see. An autoscaler is made to bring a node to ask."""
    if not cluster.has_several_nodes or not files.is_local(path):
        return
    look = ray.remote(lambda: os.path.exists(path))
    places = [{"ray.io/node-id": node["NodeID"]} for node in ray.nodes() if node["Alive"]]
    asked = [look.options(num_cpus=0, label_selector=place).remote() for place in places]
    if not all(ray.get(asked if cluster.cpus else [look.remote()])):
        raise SpotError(f"{shown or path}: {what} must be on storage that every node shares, such as s3://")
