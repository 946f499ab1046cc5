"""Registers a finished run's model in MLflow."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import spotting
from spotting.errors import SpotError
from spotting.geometry.boxes import RotatedBox
from spotting.models.folder import ModelFolder
from spotting.training.run import Run
from spotting_pipelines.tracking import tracking
from spotting_pipelines.tracking.registry import CANDIDATE

if TYPE_CHECKING:
    from mlflow.models import ModelSignature
    from mlflow.models.model import ModelInfo

BASELINE = "baseline"  # tags a version that a rollback registered
_READING_NEEDS = (
    "fsspec",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "pandas",
    "pillow",
    "pillow-heif",
    "pypdfium2",
    "shapely",
    "simplejpeg",
)
_PYTORCH_NEEDS = ("torch", "safetensors", "timm")
_MAX_NAME = 256  # the registry's column, which PostgreSQL enforces and SQLite does not


def reserve_name(name: str) -> None:
    """Make the registered model if it is new. Called before training, it finds whatever the registry would refuse."""
    if len(name) > _MAX_NAME:
        raise SpotError(f"a registered model's name holds {_MAX_NAME} characters at most, not {len(name)}")
    with tracking.faults_of(f"{name} cannot be registered"):
        client = tracking.connect()
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)


def register(run: Run, tracked: tracking.TrackedRun) -> str:
    """Register under the recipe's name, once however often it is called. Returns the version's `models:/` URI."""
    client, name = tracked.client, run.recipe.name
    if versions := client.search_model_versions(f"run_id = '{tracked.id}'"):
        return f"models:/{name}/{versions[0].version}"
    reserve_name(name)
    folder = ModelFolder.find(run.model)
    number = _create_version(name, folder, tracked.id, _tags(run, folder), _description(run))
    client.set_registered_model_alias(name, CANDIDATE, str(number))
    return f"models:/{name}/{number}"


def register_baseline(name: str, folder: ModelFolder) -> int:
    """A version for a model that no run of this name made, once. It does not become the candidate."""
    client = tracking.connect()
    if known := client.search_model_versions(f"name = '{name}' and tags.{BASELINE} = '{folder.identity}'"):
        return int(known[0].version)
    run_id = tracking.create_run(client, f"baseline of {name}")
    tags = {"model": folder.identity, BASELINE: folder.identity}
    number = _create_version(name, folder, run_id, tags, f"{folder.identity}, registered by a rollback.")
    client.set_terminated(run_id)
    return number


def _create_version(name: str, folder: ModelFolder, run_id: str, tags: dict[str, str], description: str) -> int:
    with tracking.as_default_store():
        logged = _log_model(folder, name, run_id)
        # A registry apart from the tracking store cannot look a logged model up.
        is_one_store = tracking.registry_uri() == tracking.store_uri()
        created = tracking.connect().create_model_version(
            name,
            source=logged.model_uri if is_one_store else logged.artifact_path,
            run_id=run_id,
            tags=tags,
            description=description,
            model_id=logged.model_id if is_one_store else None,
        )
    return int(created.version)


def _tags(run: Run, folder: ModelFolder) -> dict[str, str]:
    notes = run.notes()
    tags = {"run": run.name, "model": folder.identity, "data": " ".join(shards.identity for shards in run.data)}
    tags |= {name: str(value) for name, value in notes["scores"].items() if name.endswith(("hmean", "score", "words"))}
    tags |= {f"general/{script}": str(value) for script, value in notes.get("general", {}).items()}
    if run.start:
        tags |= {"from": run.start, "against_start": run.against_start}
    return tags | {"specialist": str(run.recipe.specialist).lower()}


def _description(run: Run) -> str:
    data = ", ".join(shards.location for shards in run.data) or "rendered scenes"
    score = run.comparison if run.start else run.notes()["scores"].get("val/score", "none")
    return f"Trained from {run.start or 'the start'} on {data}. Validation: {score}."


def _signature() -> ModelSignature:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import Array, ColSpec, DataType, Object, Property, Schema

    place = [
        Property("box", Object([Property(name, DataType.double) for name in RotatedBox._fields])),
        Property("polygon", Array(Array(DataType.double))),
    ]
    word = [Property("text", DataType.string), Property("score", DataType.double), *place]
    outputs = [
        ColSpec(DataType.long, "width", required=False),
        ColSpec(DataType.long, "height", required=False),
        ColSpec(Array(Object(word)), "words"),
        ColSpec(DataType.string, "text"),
        ColSpec(DataType.string, "model"),
        ColSpec(DataType.string, "error", required=False),
        ColSpec(Array(Object(place)), "unread"),
    ]
    return ModelSignature(Schema([ColSpec(DataType.binary, "image")]), Schema(list(outputs)))


def _log_model(folder: ModelFolder, name: str, run_id: str) -> ModelInfo:
    import mlflow

    needs = _READING_NEEDS if folder.graphs else (*_READING_NEEDS, *_PYTORCH_NEEDS)
    with (
        mlflow.start_run(run_id, nested=mlflow.active_run() is not None),
        tempfile.TemporaryDirectory() as staging,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        # The library travels with the model: it is on no package index, where its name could be anyone's.
        library = Path(staging, "spotting")
        left_out = shutil.ignore_patterns("__pycache__", "weights", "pictures")
        shutil.copytree(Path(spotting.__file__).parent, library, ignore=left_out)
        folder.copy_to(model := f"{staging}/model")
        return mlflow.pyfunc.log_model(
            name=name.replace(".", "_"),  # MLflow allows a dot in a registered model's name, but not here
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"model": model},
            code_paths=[str(library)],
            signature=_signature(),
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in needs],
        )
