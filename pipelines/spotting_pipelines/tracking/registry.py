"""Models by name, folder or `models:/NAME@ALIAS`. MLflow is imported only for the last."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spotting import Spotter
from spotting.errors import SpotError
from spotting.models.folder import CONFIG, ModelFolder

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

CANDIDATE = "candidate"  # the alias of a name's newest version


def find_model(model: str) -> ModelFolder:
    return _download(model) if model.startswith("models:/") else ModelFolder.find(model)


def load_spotter(model: str, **options: Any) -> Spotter:
    """`Spotter.load`, for registered models too."""
    return Spotter.load(find_model(model).path, **options)


def find_version(model: str) -> ModelVersion:
    """From NAME/VERSION, NAME@ALIAS, or NAME for its candidate, with or without `models:/`."""
    from spotting_pipelines.tracking import tracking

    client, wanted = tracking.connect(), model.removeprefix("models:/")
    name, _, number = wanted.partition("/")
    try:
        if number:
            return client.get_model_version(name, number)
        name, _, alias = wanted.partition("@")
        return client.get_model_version_by_alias(name, alias or CANDIDATE)
    except tracking.FAULTS as error:
        raise SpotError(f"{model}: {error}") from error


def pinned(model: str) -> str:
    """An alias as the version that holds it now; any other model as it is."""
    if not (model.startswith("models:/") and "@" in model):
        return model
    version = find_version(model)
    return f"models:/{version.name}/{version.version}"


def _download(uri: str) -> ModelFolder:
    import mlflow

    from spotting_pipelines.tracking import tracking

    tracking.connect()
    with tempfile.TemporaryDirectory() as copy:
        try:
            root = Path(mlflow.artifacts.download_artifacts(uri, dst_path=copy))
        except mlflow.MlflowException as error:
            raise SpotError(f"{uri}: {error.message}") from error
        if not (configs := list(root.glob(f"artifacts/*/{CONFIG}"))):
            raise SpotError(f"{uri}: not a spotting model")
        return ModelFolder.from_files(ModelFolder(configs[0].parent).contents())


def list_models() -> list[dict[str, Any]]:
    """Every registered version, newest first within each name."""
    from spotting_pipelines.tracking import tracking

    client, rows = tracking.connect(), []
    for model in client.search_registered_models():
        for version in client.search_model_versions(f"name = '{model.name}'", order_by=["version_number DESC"]):
            aliases = [alias for alias, number in model.aliases.items() if str(number) == str(version.version)]
            rows.append(
                {
                    "name": model.name,
                    "version": int(version.version),
                    "aliases": aliases,
                    "run_id": version.run_id,
                    **version.tags,
                }
            )
    return rows
