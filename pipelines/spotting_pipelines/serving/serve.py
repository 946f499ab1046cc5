"""Runs the HTTP service on the embedded Ray, or on the cluster at $RAY_ADDRESS."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Unpack

from spotting import SpotError
from spotting.io import files
from spotting.models.folder import DEFAULT_MODEL, SHIPPED
from spotting.options import OptionValues
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.serving.guard import TOKEN_VARIABLE, is_loopback
from spotting_pipelines.serving.shared_port import lent_port
from spotting_pipelines.tracking.registry import find_model, load_spotter

_MOST_THREADS = 4  # for a replica; its Python work holds the GIL


@contextmanager
def serving(
    model: str = DEFAULT_MODEL,
    host: str = "127.0.0.1",
    port: int = 8000,
    fleet: Fleet = Fleet(),  # noqa: B008
    **options: Unpack[OptionValues],
) -> Iterator[str]:
    """Gives the service's URL once it answers, and stops it afterwards."""
    if not is_loopback(host) and not os.environ.get(TOKEN_VARIABLE):
        raise SpotError(f"serving on {host} needs an API token; set {TOKEN_VARIABLE}")
    folder = find_model(model)
    load_spotter(str(folder.path), device="cpu", **options)
    with nullcontext() if os.environ.get("RAY_ADDRESS") else lent_port(host, port) as lender:
        from ray import serve

        from spotting_pipelines.serving.deployment import APPLICATION, Settings, application

        resources = cluster.connect()
        if not model.startswith("models:/") and folder.path != SHIPPED / model:
            cluster.require_visible(resources, model := files.absolute(model), "the model")
        fleet = _fitted(fleet, resources)
        settings = Settings.model_validate(
            {"model": model, "options": options, "threads": fleet.threads, "gpus": fleet.gpus}
            | {"min_replicas": fleet.min_workers, "max_replicas": fleet.max_workers}
        )
        logging.getLogger("ray.serve").setLevel(logging.CRITICAL)
        proxies = "Disabled" if lender else "EveryNode"
        serve.start(proxies, {"host": host, "port": port}, logging_config={"enable_access_log": False})
        try:
            try:
                serve.run(application(settings, lender), name=APPLICATION)
            except RuntimeError as error:
                raise SpotError(f"{model} cannot be served: {str(error).strip().splitlines()[-1]}") from error
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            serve.delete(APPLICATION)  # This lets requests in flight finish.


def _fitted(fleet: Fleet, resources: cluster.Cluster) -> Fleet:
    """Unlike a scoring worker, a CPU replica takes several cores, so that a lone request is answered sooner."""
    if not (fleet.threads or (resources.gpus if fleet.gpus is None else fleet.gpus)):
        share = max(resources.cpus // fleet.min_workers, 1)
        fleet = replace(fleet, threads=min(_MOST_THREADS, resources.smallest_node_cpus, share))
    return fleet.fitted(resources)
