"""What the Ray cluster has to run on, and waiting for more of it."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group

from spotting.errors import SpotError
from spotting.inference.devices import gpu_fault
from spotting.io import files
from spotting_pipelines.execution import startup

WAIT_VARIABLE = "SPOT_NODE_WAIT_SECONDS"
_DEFAULT_WAIT_SECONDS = 600
_NODE_LABEL = "ray.io/node-id"
_logger = logging.getLogger(__name__)
_usable_by_kind: dict[str, bool] = {}

type Bundle = dict[str, float]
"""What one worker needs, such as {"CPU": 2, "GPU": 0.25}."""


@dataclass(frozen=True, slots=True)
class Node:
    """`gpus` is what Ray counts, which may be Apple's, AMD's or too old for PyTorch."""

    id: str
    cpus: int
    gpus: int = 0
    gpu_kind: str = ""


def _has_usable_gpu(node: Node) -> bool:
    """Asks one node for each kind of GPU."""
    if node.gpu_kind not in _usable_by_kind:
        # The process ends after its one call, which frees the GPU's memory.
        probe = ray.remote(num_cpus=0, max_calls=1, label_selector={_NODE_LABEL: node.id})(gpu_fault)
        if fault := ray.get(probe.remote()):
            _logger.warning("Ray counts a GPU that is left unused: %s", fault)
        _usable_by_kind[node.gpu_kind] = not fault
    return _usable_by_kind[node.gpu_kind]


@dataclass(frozen=True)
class Cluster:
    """The nodes that are there now. Ray has no public way to tell what an autoscaler could bring."""

    nodes: tuple[Node, ...]
    is_embedded: bool
    has_usable_gpu: Callable[[Node], bool] = _has_usable_gpu

    def __str__(self) -> str:
        return f"a cluster of {self.cpus:,} CPUs and {self.gpus:,} usable GPUs"

    @cached_property
    def _gpu_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.gpus and self.has_usable_gpu(node)]

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self._gpu_nodes)

    @property
    def cpus_per_gpu(self) -> float:
        return min((node.cpus / node.gpus for node in self._gpu_nodes), default=0)

    @property
    def smallest_node_cpus(self) -> int:
        return min((node.cpus for node in self.nodes if node.cpus), default=1)

    @property
    def has_several_nodes(self) -> bool:
        return len(self.nodes) > 1

    @property
    def gpu_selector(self) -> dict[str, str]:
        """A label selector that keeps GPU workers off the nodes whose GPUs they cannot use."""
        unusable = [node.id for node in self.nodes if node.gpus and node not in self._gpu_nodes]
        return {_NODE_LABEL: f"!in({','.join(unusable)})"} if unusable else {}

    def with_room_for(self, bundles: Sequence[Bundle]) -> Cluster:
        """This cluster, once it is large enough. One that can grow is asked to, and is given ten minutes."""
        cpus = sum(bundle.get("CPU", 0) for bundle in bundles)
        gpus = round(sum(bundle.get("GPU", 0) for bundle in bundles), 4)
        needs = f"{cpus:g} CPU" + (f" and {gpus:g} GPU" if gpus else "")

        def is_enough(cluster: Cluster) -> bool:
            return cluster.cpus >= cpus and (not gpus or cluster.gpus >= gpus)

        if is_enough(self):
            return self
        if self.is_embedded:
            raise SpotError(f"the job needs {needs}, and can never run on {self}")
        seconds = wait_seconds()
        _logger.warning("Waiting up to %g s for nodes: the job needs %s, and this is %s", seconds, needs, self)
        deadline = time.monotonic() + seconds
        # A pending placement group is what an autoscaler acts on. Unlike `request_resources`, it is this job's own.
        demand = placement_group([{name: size for name, size in bundle.items() if size} for bundle in bundles])
        try:
            while not is_enough(cluster := _current()):
                if time.monotonic() > deadline:
                    raise SpotError(
                        f"the job needs {needs}, and after {seconds:g} s this is still {cluster}; "
                        f"add nodes, or set {WAIT_VARIABLE} to wait longer"
                    )
                time.sleep(1)
        finally:
            remove_placement_group(demand)
        return cluster


def wait_seconds() -> float:
    """How long a job waits for nodes."""
    try:
        return float(os.environ.get(WAIT_VARIABLE, _DEFAULT_WAIT_SECONDS))
    except ValueError as error:
        raise SpotError(f"{WAIT_VARIABLE} must be a number of seconds") from error


def connect(*, wants_gpu: bool = False) -> Cluster:
    """A cluster with a CPU at least. Later calls share the first one's connection.

    `wants_gpu` makes the first node that an empty cluster is asked for one with a GPU.
    """
    startup.start()
    cluster = _current()
    return cluster if cluster.cpus else cluster.with_room_for([{"CPU": 1, "GPU": int(wants_gpu)}])


def _current() -> Cluster:
    nodes = (
        Node(
            id=node["NodeID"],
            cpus=int(node["Resources"].get("CPU", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
            gpu_kind=node["Labels"].get("ray.io/accelerator-type", node["NodeID"]),
        )
        for node in ray.nodes()
        if node["Alive"]
    )
    return Cluster(tuple(nodes), startup.is_embedded())


def beside_driver() -> dict[str, Any]:
    """Ray options for a helper that must last as long as the job does."""
    return {"num_cpus": 0, "label_selector": {_NODE_LABEL: ray.get_runtime_context().get_node_id()}}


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
    """Refuse a local path that some node cannot see."""
    if not cluster.has_several_nodes or not files.is_local(path):
        return
    look = ray.remote(lambda: os.path.exists(path))
    asked = [look.options(num_cpus=0, label_selector={_NODE_LABEL: node.id}).remote() for node in cluster.nodes]
    if not all(ray.get(asked)):
        raise SpotError(f"{shown or path}: {what} must be on storage that every node shares, such as s3://")
