"""spot models, spot promote, spot export, spot ui."""

import os
import sys
from typing import Annotated

import typer

from spotting.errors import SpotError
from spotting_jobs.commands.options import Json
from spotting_jobs.commands.training import print_comparison
from spotting_jobs.terminal import image_progress, note, print_json, print_table


def models(as_json: Json = False) -> None:
    """List the registered models."""
    from spotting_pipelines.tracking.registry import list_models

    rows = list_models()
    if as_json:
        print_json(rows)
    elif rows:
        shown = ("name", "version", "aliases", "val/score", "against_start", "from", "run", "data")
        print_table(
            [{name: row.get(name, "") for name in shown} | {"aliases": " ".join(row["aliases"])} for row in rows]
        )
    else:
        note("No model is registered yet; `spot train` registers one.")


def promote(
    model: Annotated[str, typer.Argument(help="NAME/VERSION, NAME@ALIAS, or NAME for its newest candidate.")],
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "production",
    data: Annotated[list[str] | None, typer.Option(metavar="SHARDS", help="Default: what it trained on.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Move it whatever the figures, and record that.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Give the alias back to its previous holder.")] = False,
) -> None:
    """Move an alias to a version that is no worse on your data and keeps general reading. Exits 1 otherwise."""
    from spotting_pipelines.evaluation import promotion

    with image_progress("Comparing") as progress:
        done = (
            promotion.roll_back(model, alias)
            if rollback
            else promotion.promote(model, alias, data or (), force=force, progress=progress)
        )
    objections = ""
    if trial := done.trial:
        columns = (trial.rival, f"version {done.version}")
        print_comparison(columns, trial.on_data, trial.general_before, trial.general_after)
        objections = "; ".join(trial.objections)
    if not done.is_promoted:
        state = f"stays with version {done.holder}" if done.holder else "is not set"
        raise SpotError(
            f"version {done.version} is refused: {objections}. {done.name}@{done.alias} {state}; --force overrides this"
        )
    if objections:
        note(f"Forced, although {objections}. The version's tag forced.{done.alias} records it.")
    print(f"models:/{done.name}@{done.alias} is version {done.version}.")


def export(
    model: Annotated[str, typer.Argument(help="A model, with or without graphs.")],
    out: Annotated[str, typer.Argument(help="The model folder to write.")],
) -> None:
    """Copy a model to a folder, with its graphs for the CPU made afresh."""
    from spotting.inference.export import export_graphs
    from spotting.models.folder import ModelFolder
    from spotting_pipelines.tracking.registry import find_model

    copy = ModelFolder.from_files(find_model(model).contents())
    export_graphs(copy)
    copy.copy_to(out)
    print(f"{copy.identity} is in {out}.")


def ui(port: int = 5000) -> None:
    """Serve MLflow's web interface for the work folder, on loopback."""
    from spotting_pipelines.tracking import tracking

    if not tracking.is_embedded():
        print(f"Runs are tracked at {tracking.shown_uri()}")
        return
    experiment = tracking.experiment_id(tracking.connect())
    # Without `workflowType`, MLflow opens on its screens for traces and prompts.
    runs = f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs?workflowType=machine_learning"
    note(f"MLflow is starting. The training runs are at {runs}")
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    stores = ["--backend-store-uri", tracking.store_uri()]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1", *stores, *address])
