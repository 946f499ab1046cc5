"""The MLflow store: the server at $MLFLOW_TRACKING_URI, or SQLite in the work folder."""

import json
import os
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from PIL import Image

from spotting.io import files

if TYPE_CHECKING:
    from spotting.training.run import Run

EXPERIMENT = "spotting"
FAULTS = (mlflow.MlflowException, OSError)
_SERVER = os.environ.get("MLFLOW_TRACKING_URI")  # read once: MLflow writes the store in use back to this variable


def is_embedded() -> bool:
    return not _SERVER


def store_uri() -> str:
    return _SERVER or f"sqlite:///{files.home() / 'mlflow.db'}"


def shown_uri() -> str:
    """Without any password in it."""
    return re.sub(r"//[^/]*@", "//", store_uri())


def connect() -> mlflow.MlflowClient:
    if is_embedded():
        files.home().mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(store_uri())
    mlflow.set_registry_uri(store_uri())
    return mlflow.MlflowClient()


def experiment_id(client: mlflow.MlflowClient) -> str:
    if found := client.get_experiment_by_name(EXPERIMENT):
        return found.experiment_id
    artifacts = (files.home() / "artifacts").as_uri() if is_embedded() else None
    # The tag makes the web interface open on runs and not on traces.
    return client.create_experiment(EXPERIMENT, artifacts, {"mlflow.experimentKind": "custom_model_development"})


class TrackedRun:
    """A training run's record in MLflow. A resumed run goes on in the same record."""

    def __init__(self, run: Run) -> None:
        self.client = connect()
        self.id = self._recorded(run) or self._create(run)

    def _recorded(self, run: Run) -> str | None:
        """None too where the run's record is deleted, or in another store."""
        if not (id := run.notes().get("mlflow_run")):
            return None
        return id if self.client.search_runs([experiment_id(self.client)], f"run_id = '{id}'") else None

    def _create(self, run: Run) -> str:
        id = self.client.create_run(experiment_id(self.client), run_name=run.name).info.run_id
        settings = asdict(run.recipe) | {"from": run.start, "storage": run.folder}
        self.client.log_batch(id, params=[Param(name, str(value)) for name, value in _flattened(settings)])
        self.client.log_dict(id, asdict(run.recipe), "recipe.json")
        for shards in run.data:
            name = shards.location.rpartition("/")[2]
            kind = "local" if files.is_local(shards.location) else shards.location.partition(":")[0]
            dataset = Dataset(name, shards.identity, kind, json.dumps({"uri": shards.location}))
            self.client.log_inputs(id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])
        run.note(mlflow_run=id)
        return id

    def log(self, step: int, metrics: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.id, [Metric(name, value, now, step) for name, value in metrics.items()])

    def log_picture(self, step: int, picture: Image.Image) -> None:
        self.client.log_image(self.id, picture, f"predictions/step-{step:08d}.jpg")


def log_evaluation(figures: dict[str, Any], page: str) -> str:
    """Returns the new run's id."""
    client, subject = connect(), figures.get("model") or figures["predictions"]
    id = client.create_run(experiment_id(client), run_name=f"evaluate {subject} on {figures['split']}").info.run_id
    flat, now = dict(_flattened(figures)), int(time.time() * 1000)
    flat |= {f"strings.{row['group']}": row["accuracy"] for row in figures["strings"]}
    metrics = [
        Metric(name.replace(".", "/"), value, now, 0) for name, value in flat.items() if isinstance(value, float)
    ]
    client.log_batch(
        id, metrics, [Param(name, str(value)) for name, value in flat.items() if isinstance(value, str | int)]
    )
    client.log_dict(id, figures, "figures.json")
    client.log_text(id, page, "report.html")
    client.set_terminated(id)
    return id


def log_scoring(summary: dict[str, Any], settings: dict[str, Any]) -> None:
    client, now = connect(), int(time.time() * 1000)
    name, began = f"score {settings['lake']}", now - int(summary["seconds"] * 1000)
    id = client.create_run(experiment_id(client), began, run_name=name[:250]).info.run_id
    figures = summary | {"images_per_second": round(summary["read"] / max(summary["seconds"], 0.1), 1)}
    metrics = [Metric(name, value, now, 0) for name, value in figures.items() if isinstance(value, int | float)]
    client.log_batch(
        id, metrics, [Param(name, str(value)) for name, value in (settings | {"model": summary["model"]}).items()]
    )
    client.set_terminated(id)


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
