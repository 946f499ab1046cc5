"""spot models, spot export, spot ui."""

import os
import sys
from typing import Annotated

import typer

from jobs.commands.options import Json
from jobs.terminal import note, print_json, print_table


def models(as_json: Json = False) -> None:
    """List the registered models."""
    from pipelines.registry import list_models

    rows = list_models()
    if as_json:
        print_json(rows)
    elif rows:
        print_table([row | {"aliases": " ".join(row["aliases"])} for row in rows])
    else:
        note("No model is registered yet; `spot train` registers one.")


def export(
    model: Annotated[str, typer.Argument(help="A model, with or without graphs.")],
    out: Annotated[str, typer.Argument(help="The model folder to write.")],
) -> None:
    """Copy a model to a folder, with its graphs for the CPU made afresh."""
    from pipelines.registry import find_model
    from spotting.models.export import export_graphs
    from spotting.models.folder import ModelFolder

    copy = ModelFolder.from_files(find_model(model).contents())
    export_graphs(copy)
    copy.copy_to(out)
    print(f"{copy.identity} is in {out}.")


def ui(port: int = 5000) -> None:
    """Serve MLflow's web interface for the work folder, on loopback."""
    from pipelines import tracking

    if not tracking.is_embedded():
        print(f"Runs are tracked at {tracking.store_uri()}")
        return
    tracking.experiment_id(tracking.connect())
    note(f"MLflow is starting at http://127.0.0.1:{port}")
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    options = ["--backend-store-uri", tracking.store_uri(), "--host", "127.0.0.1", "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1", *options])
