"""The MLflow store: the server at $MLFLOW_TRACKING_URI, or SQLite in the work folder.

Importing MLflow starts its telemetry, so it is imported only after `connect` has turned that off.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

from spotting.errors import SpotError
from spotting.io import files

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param
    from PIL import Image

    from spotting.training.run import Run

EXPERIMENT = "spotting"
FAULTS = (SpotError, OSError)  # what `log_scoring` raises when the store is at fault
_TRACKING, _REGISTRY = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}
_MAX_RUN_NAME = 250


def is_embedded() -> bool:
    return store_uri() == _embedded_uri()


def _embedded_uri() -> str:
    return f"sqlite:///{files.home() / 'mlflow.db'}"


def store_uri() -> str:
    return os.environ.get(_TRACKING) or _embedded_uri()


def registry_uri() -> str:
    return os.environ.get(_REGISTRY) or store_uri()


def shown_uri() -> str:
    """Without any password in it."""
    return re.sub(r"//[^/]*@", "//", store_uri())


@cache
def _configure_mlflow() -> None:
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)
    from mlflow.telemetry import set_telemetry_client

    # The caller may have imported MLflow already.
    set_telemetry_client()


def connect() -> MlflowClient:
    """A client of its own, which leaves MLflow's process-wide addresses as the caller has them."""
    _configure_mlflow()
    from mlflow import MlflowClient

    if is_embedded():
        files.home().mkdir(parents=True, exist_ok=True)
    return MlflowClient(store_uri(), registry_uri())


@contextmanager
def as_default_store() -> Iterator[None]:
    """For the parts of MLflow that take no client."""
    _configure_mlflow()
    import mlflow

    earlier = os.environ.get(_TRACKING)
    mlflow.set_tracking_uri(store_uri())
    try:
        yield
    finally:
        mlflow.set_tracking_uri(earlier)  # type: ignore[arg-type]


@contextmanager
def faults_of(subject: str) -> Iterator[None]:
    """Turns MLflow's refusals into one line about `subject`."""
    _configure_mlflow()
    from mlflow import MlflowException

    try:
        yield
    except (MlflowException, OSError) as error:
        raise SpotError(f"{subject}: {error}") from error


def experiment_id(client: MlflowClient) -> str:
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
        from mlflow.entities import Dataset, DatasetInput, InputTag

        id = create_run(self.client, run.name)
        settings = asdict(run.recipe) | {"from": run.start, "storage": run.folder}
        self.client.log_batch(id, params=_params(dict(_flattened(settings))))
        self.client.log_dict(id, asdict(run.recipe), "recipe.json")
        for shards in run.data:
            name = shards.location.rpartition("/")[2]
            kind = "local" if files.is_local(shards.location) else shards.location.partition(":")[0]
            dataset = Dataset(name, shards.identity, kind, json.dumps({"uri": shards.location}))
            self.client.log_inputs(id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])
        run.note(mlflow_run=id)
        return id

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self.client.log_batch(self.id, _metrics(metrics, step))

    def log_picture(self, step: int, picture: Image.Image) -> None:
        self.client.log_image(self.id, picture, f"predictions/step-{step:08d}.jpg")


def log_evaluation(figures: dict[str, Any], page: str) -> str:
    """Returns the new run's id. The run and the version at `figures["model_uri"]`, if any, point at each other."""
    client = connect()
    subject = figures.get("model_uri") or figures.get("model") or figures["predictions"]
    id = create_run(client, f"evaluate {subject} on {figures['split']}")
    model_id = _link_to_version(client, id, figures) if "model_uri" in figures else None
    flat = dict(_flattened(figures))
    flat |= {f"strings.{row['group']}": row["accuracy"] for row in figures["strings"]}
    scores = {name.replace(".", "/"): value for name, value in flat.items() if isinstance(value, float)}
    settings = {name: value for name, value in flat.items() if isinstance(value, str | int)}
    client.log_batch(id, _metrics(scores, model_id=model_id), _params(settings))
    client.log_dict(id, figures, "figures.json")
    client.log_text(id, page, "report.html")
    client.set_terminated(id)
    return id


def _link_to_version(client: MlflowClient, run_id: str, figures: dict[str, Any]) -> str | None:
    """Returns the id of the version's logged model, where the tracking store has one."""
    from mlflow.entities import LoggedModelInput

    name, _, number = figures["model_uri"].removeprefix("models:/").partition("/")
    if not number.isdecimal():
        return None
    key = re.sub(r"[^\w.-]+", "-", f"evaluation.{figures['split']}.{figures['data']}")
    client.set_model_version_tag(name, number, key, run_id)
    source = client.get_model_version(name, number).source or ""
    if not source.startswith("models:/m-"):
        return None
    model_id = source.removeprefix("models:/")
    client.log_inputs(run_id, models=[LoggedModelInput(model_id)])
    return model_id


def log_scoring(summary: dict[str, Any], settings: dict[str, Any]) -> None:
    figures = summary | {"images_per_second": round(summary["read"] / max(summary["seconds"], 0.1), 1)}
    numbers = {name: value for name, value in figures.items() if isinstance(value, int | float)}
    with faults_of(shown_uri()):
        client = connect()
        id = create_run(client, f"score {settings['lake']}", seconds_ago=summary["seconds"])
        client.log_batch(id, _metrics(numbers), _params(settings | {"model": summary["model"]}))
        client.set_terminated(id)


def create_run(client: MlflowClient, name: str, seconds_ago: float = 0) -> str:
    began = int((time.time() - seconds_ago) * 1000)
    return client.create_run(experiment_id(client), began, run_name=name[:_MAX_RUN_NAME]).info.run_id


def _metrics(values: dict[str, Any], step: int = 0, model_id: str | None = None) -> list[Metric]:
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    return [Metric(name, value, now, step, model_id=model_id) for name, value in values.items()]


def _params(values: dict[str, Any]) -> list[Param]:
    from mlflow.entities import Param

    return [Param(name, str(value)) for name, value in values.items()]


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
