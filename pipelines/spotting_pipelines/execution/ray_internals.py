"""Every use of Ray's private names, each with its reason. A test of each fails when Ray changes it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# Despite its name, 0 keeps Ray on loopback on Linux too.
LOOPBACK_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def starting_privately() -> Iterator[None]:
    """For `ray.init` to start a node that listens on loopback and sends nothing."""
    from ray._private import ray_constants
    from ray._private.node import Node

    def skip(*_: Any, **__: Any) -> None:
        pass

    with (
        # Ray read this variable when it was imported, which may have been before it was set.
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.env_bool(LOOPBACK_VARIABLE, False)),
        # It asks cloud metadata services where it runs, even with usage reports and the dashboard off.
        _replaced(Node, "start_api_server", skip),
        # It polls for output that nobody takes.
        _replaced(Node, "start_log_monitor", skip),
    ):
        yield


@cache
def report_deaths_on_stderr() -> None:
    """Ray reports a worker's death on standard output, which is for results. Call it before `ray.init`."""
    from ray._private import worker

    report = worker.print_to_stdstream
    worker.print_to_stdstream = lambda data, ignore_prefix: report(data | {"is_err": True}, ignore_prefix)


def pin_ray_data_here() -> list[Any]:
    """Ray Data pins helper actors that the whole cluster shares to the node that first uses it. Returns them.

    If that is a training worker's node and it is lost, every later job fails, so the driver goes first.
    """
    from ray.data._internal.execution.node_trackers.actor_location import get_or_create_actor_location_tracker
    from ray.data._internal.stats import get_or_create_stats_actor
    from ray.data._internal.stats_summary_actor import _get_or_create_stats_summary_actor

    return [get_or_create_actor_location_tracker(), get_or_create_stats_actor(), _get_or_create_stats_summary_actor()]


def bind_replica_port(address: str) -> None:
    """Serve gives each replica a gRPC port on every interface, even where the rest of Ray is on loopback."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, f"{address}:0")


def drain_proxies(seconds: float) -> None:
    """Serve's proxies stop listening and answer what they have accepted. `serve.shutdown` would cut them off."""
    import ray
    from ray.serve.context import _get_global_client

    def stop(proxy: Any) -> bool:
        serving, server = proxy._start_http_server_task.result()
        server.should_exit = True
        return bool(serving.done())

    client: Any = _get_global_client()
    proxies: Any = ray.get(client._controller.get_proxies.remote())
    deadline = time.monotonic() + seconds
    while not all(ray.get([proxy.__ray_call__.remote(stop) for proxy in proxies.values()])):
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)


def start_loopback_node(gcs_address: str, cpus: int, gpus: int, object_store_memory: int) -> object:
    """`ray start` refuses to add a node to a cluster that is kept on loopback. The node lasts as this process does."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=gcs_address,
        node_ip_address="127.0.0.1",
        temp_dir=os.getcwd(),
        num_cpus=cpus,
        num_gpus=gpus,
        object_store_memory=object_store_memory,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    return Node(parameters)
