"""Runs the HTTP service on the embedded Ray, or on the cluster at $RAY_ADDRESS."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Unpack

from spotting import SpotError, Spotter
from spotting.io import files
from spotting.models.folder import DEFAULT_MODEL, SHIPPED
from spotting.options import OptionValues
from spotting_pipelines.execution import cluster, ray_internals
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.serving.guard import TOKEN_VARIABLE, is_loopback
from spotting_pipelines.tracking.registry import find_model

_MAX_THREADS = 4  # for a replica; its Python work holds the GIL


@contextmanager
def serving(
    model: str = DEFAULT_MODEL,
    host: str = "127.0.0.1",
    port: int = 8000,
    fleet: Fleet = Fleet(),  # noqa: B008
    **options: Unpack[OptionValues],
) -> Iterator[str]:
    """Gives the service's URL once it answers. Afterwards it answers the requests that it has accepted, and stops."""
    if not is_loopback(host) and not os.environ.get(TOKEN_VARIABLE):
        raise SpotError(f"serving on {host} needs an API token; set {TOKEN_VARIABLE}")
    if not os.environ.get("RAY_ADDRESS"):
        _require_free(host, port)
    folder = find_model(model)
    Spotter.load(folder.path, device="cpu", **options)  # A wrong model or option fails here, in one line.
    resources = cluster.connect(wants_gpu=bool(fleet.gpus))
    if not model.startswith("models:/") and folder.path != SHIPPED / model:
        model = files.absolute(model)
        cluster.require_visible(resources, model, "the model")
    fleet = _fitted(fleet, resources)

    # Serve reads its variables as it is imported, and `connect` has set them by now.
    from ray import serve

    from spotting_pipelines.serving.deployment import APPLICATION, DRAIN_SECONDS, Settings, build

    settings = {
        "model": model,
        "options": options,
        "threads": fleet.threads,
        "gpus": fleet.gpus,
        "label_selector": resources.gpu_selector if fleet.gpus else {},
        "min_replicas": fleet.min_workers,
        "max_replicas": fleet.max_workers,
    }
    logging.getLogger("ray.serve").setLevel(logging.CRITICAL)
    serve.start("EveryNode", {"host": host, "port": port}, logging_config={"enable_access_log": False})
    try:
        try:
            serve.run(build(Settings.model_validate(settings)), name=APPLICATION)
        except RuntimeError as error:
            raise SpotError(f"{model} cannot be served: {str(error).strip().splitlines()[-1]}") from error
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        if resources.is_embedded:
            ray_internals.drain_proxies(DRAIN_SECONDS)
            serve.shutdown()
        else:
            serve.delete(APPLICATION)  # The proxies belong to the cluster, and stay.


def _require_free(host: str, port: int) -> None:
    """Serve's proxy would try again and again, and say why only in its log."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise SpotError(f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}") from error


def _fitted(fleet: Fleet, resources: cluster.Cluster) -> Fleet:
    """Unlike a scoring worker, a CPU replica takes several cores, so that a lone request is answered sooner."""
    gpus = resources.gpus if fleet.gpus is None else fleet.gpus
    if not gpus and not fleet.threads:
        share = max(resources.cpus // fleet.min_workers, 1)
        fleet = replace(fleet, threads=min(_MAX_THREADS, resources.smallest_node_cpus, share))
    return fleet.fitted(resources)
