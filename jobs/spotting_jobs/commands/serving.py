"""spot serve."""

import signal
import time
from contextlib import suppress
from typing import Annotated, Unpack

import typer

from spotting.options import OptionValues
from spotting_jobs.commands.options import Model, with_reading_options
from spotting_jobs.terminal import note


@with_reading_options
def serve(
    model: Model = "glass-fast",
    host: Annotated[str, typer.Option(help="Any but loopback needs $SPOT_API_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    min_replicas: Annotated[int, typer.Option(min=1)] = 1,
    max_replicas: Annotated[int | None, typer.Option(min=1, help="Default: all that the cluster can hold.")] = None,
    gpus: Annotated[float | None, typer.Option(help="For each replica, from 0 to 1. Default: by the cores.")] = None,
    **options: Unpack[OptionValues],
) -> None:
    """Serve a model over HTTP, with a web page. It follows a registry alias. Ctrl-C stops it."""
    from spotting_pipelines.execution.fleet import Fleet
    from spotting_pipelines.serving.serve import serving

    fleet = Fleet(min_workers=min_replicas, max_workers=max_replicas, gpus=gpus)
    with suppress(KeyboardInterrupt), serving(model, host, port, fleet, **options) as url:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        note(f"Serving {model} at {url} (POST /v1/read; the API is described at /docs)")
        while True:
            time.sleep(3600)
