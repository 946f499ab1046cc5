"""Registers a finished run's model in MLflow."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types.schema import Array, ColSpec, DataType, Object, Property, Schema

import spotting
from spotting.geometry.boxes import RotatedBox
from spotting.models.folder import ModelFolder
from spotting.training.run import Run
from spotting_pipelines.tracking.registry import CANDIDATE
from spotting_pipelines.tracking.tracking import TrackedRun

_READING_NEEDS: tuple[str, ...] = (
    "fsspec",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "pandas",
    "pillow",
    "pillow-heif",
)
_READING_NEEDS += ("shapely", "simplejpeg")
_WORD = Object(
    [
        Property("text", DataType.string),
        Property("score", DataType.double),
        Property("box", Object([Property(name, DataType.double) for name in RotatedBox._fields])),
        Property("polygon", Array(Array(DataType.double))),
    ]
)
SIGNATURE = ModelSignature(
    Schema([ColSpec(DataType.binary, "image")]),
    Schema(
        [
            *(ColSpec(DataType.long, name, required=False) for name in ("width", "height")),
            ColSpec(Array(_WORD), "words"),
            *(ColSpec(DataType.string, name) for name in ("text", "model")),
            ColSpec(DataType.string, "error", required=False),
        ]
    ),
)


def register(run: Run, tracked: TrackedRun) -> str:
    """Register under the recipe's name, once however often it is called. Returns the version's `models:/` URI."""
    client, name = tracked.client, run.recipe.name
    versions = list(client.search_model_versions(f"run_id = '{tracked.id}'"))
    if not versions:
        folder = ModelFolder.find(run.model)
        tags = {"run": run.name, "model": folder.identity, "data": " ".join(shards.identity for shards in run.data)}
        tags |= {metric: str(value) for metric, value in run.notes()["scores"].items() if metric.endswith("hmean")}
        if run.notes().get("start_scores"):
            tags |= {"from": run.start or "", "against_start": "worse" if run.is_worse else "no worse"}
        with mlflow.start_run(tracked.id):
            logged = _log_model(folder, name)
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        source, about = logged.model_uri, _description(run)
        versions = [
            client.create_model_version(name, source, tracked.id, tags, description=about, model_id=logged.model_id)
        ]
        client.set_registered_model_alias(name, CANDIDATE, versions[0].version)
    return f"models:/{name}/{versions[0].version}"


def _description(run: Run) -> str:
    before, after = (run.notes().get(name, {}).get("val/end_to_end_hmean") for name in ("start_scores", "scores"))
    data = ", ".join(shards.location for shards in run.data) or "rendered scenes"
    scores = f"Validation end-to-end H-mean: {after}" + (f", from {before}." if before is not None else ".")
    return f"Trained from {run.start or 'the start'} on {data}. {'Not validated.' if after is None else scores}"


def _log_model(folder: ModelFolder, name: str) -> ModelInfo:
    needs = _READING_NEEDS if folder.graphs else (*_READING_NEEDS, "torch", "safetensors", "timm")
    with tempfile.TemporaryDirectory() as staging, warnings.catch_warnings(action="ignore", category=UserWarning):
        # The library travels with the model: it is on no package index, where its name could be anyone's.
        library = Path(staging, "spotting")
        shutil.copytree(
            Path(spotting.__file__).parent, library, ignore=shutil.ignore_patterns("__pycache__", "weights")
        )
        folder.copy_to(model := f"{staging}/model")
        return mlflow.pyfunc.log_model(
            name=name,
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"model": model},
            code_paths=[str(library)],
            signature=SIGNATURE,
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in needs],
        )
