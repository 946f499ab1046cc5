"""Connects to the Ray cluster at $RAY_ADDRESS, or starts a private one."""

import contextlib
import logging
import os
import warnings
from dataclasses import dataclass
from unittest import mock

import ray
import ray.data
from ray.util.annotations import RayDeprecationWarning

from spotting import files
from spotting.errors import SpotError
from spotting.spotter import usable_cores


@dataclass(frozen=True, slots=True)
class Cluster:
    cpus: int
    gpus: int
    smallest_node_cpus: int
    nodes: int
    is_embedded: bool


def connect() -> Cluster:
    """Later calls share the first one's connection."""
    if not ray.is_initialized():
        _start()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = [int(node["CPU"]) for node in nodes if node.get("CPU")]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    return Cluster(sum(cpus), gpus, min(cpus, default=1), len(nodes), not os.environ.get("RAY_ADDRESS"))


def _start() -> None:
    address = os.environ.get("RAY_ADDRESS")
    warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    warnings.filterwarnings("ignore", category=RayDeprecationWarning)
    # Ray puts the current folder first on its workers' import path, where a user's `jobs.py` would hide ours.
    with contextlib.chdir(_work_folder()):
        if address:
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
            except ConnectionError as error:
                raise SpotError(f"RAY_ADDRESS={address}: no Ray cluster answers there") from error
        else:
            # That server asks cloud metadata services where it runs, even with usage reports and the dashboard off.
            with mock.patch("ray._private.node.Node.start_api_server"):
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
    """Refuse a folder that some node cannot see."""
    if cluster.nodes == 1 or not files.is_local(location):
        return
    marker = files.join(location, files.META, f"probe-{ray.get_runtime_context().get_job_id()}")
    files.write_bytes(marker, b"")
    try:
        look = ray.remote(num_cpus=0)(lambda: os.path.exists(marker))
        pin = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        asked = [
            look.options(scheduling_strategy=pin(node["NodeID"], soft=False)).remote()
            for node in ray.nodes()
            if node["Alive"]
        ]
        if not all(ray.get(asked)):
            raise SpotError(f"{location}: {what} must be on storage that every node shares, such as s3://")
    finally:
        files.remove(marker)
