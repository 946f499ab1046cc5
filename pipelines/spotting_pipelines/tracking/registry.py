"""Models by name, folder or `models:/NAME@ALIAS`. MLflow is imported only for the last."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spotting.errors import SpotError
from spotting.io import files
from spotting.models.folder import CONFIG, DEFAULT_MODEL, SHIPPED, ModelFolder
from spotting_pipelines.tracking import tracking

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

CANDIDATE = "candidate"  # the alias of a name's newest version


def find_model(model: str) -> ModelFolder:
    """`Spotter.load` finds this through the entry point `spotting.model_sources`."""
    return _download(model) if model.startswith("models:/") else ModelFolder.find(model)


def find_version(model: str) -> ModelVersion:
    """From NAME/VERSION, NAME@ALIAS, or NAME for its candidate, with or without `models:/`."""
    wanted = model.removeprefix("models:/")
    name, _, number = wanted.partition("/")
    with tracking.faults_of(model):
        client = tracking.connect()
        if number == "latest":
            versions = client.get_registered_model(name).latest_versions or []
            number = max((one.version for one in versions), key=int, default=number)
        if number:
            return client.get_model_version(name, number)
        name, _, alias = wanted.partition("@")
        return client.get_model_version_by_alias(name, alias or CANDIDATE)


def baseline_of(version: ModelVersion) -> ModelFolder:
    """The model that a version was trained from, if it can still be found, or else the shipped one of its kind."""
    client, identity = tracking.connect(), version.tags.get("from")
    shipped = {path.parent.name: ModelFolder(path.parent) for path in SHIPPED.glob(f"*/{CONFIG}")}
    if identity:
        if same := [folder for folder in shipped.values() if folder.identity == identity]:
            return same[0]
        if twins := client.search_model_versions(f"tags.model = '{identity}'", 1):
            return _download(f"models:/{twins[0].name}/{twins[0].version}")
        with suppress(SpotError, OSError):
            storage = client.get_run(version.run_id or "").data.params["storage"]
            return ModelFolder.find(files.join(storage, "start"))
    return shipped.get(version.tags.get("model", "").partition("@")[0], shipped[DEFAULT_MODEL])


def pinned(model: str) -> str:
    """An alias as the version that holds it now; any other model as it is."""
    if not (model.startswith("models:/") and "@" in model):
        return model
    version = find_version(model)
    return f"models:/{version.name}/{version.version}"


def _download(uri: str) -> ModelFolder:
    version = find_version(uri)
    with tempfile.TemporaryDirectory() as copy, tracking.faults_of(uri):
        from mlflow.artifacts import download_artifacts

        # Given the `models:/` URI itself, MLflow would ask the process's default registry.
        location = tracking.connect().get_model_version_download_uri(version.name, version.version)
        root = Path(download_artifacts(location, dst_path=copy, tracking_uri=tracking.store_uri()))
        if not (configs := list(root.glob(f"artifacts/*/{CONFIG}"))):
            raise SpotError(f"{uri}: not a spotting model")
        return ModelFolder.from_files(ModelFolder(configs[0].parent).contents())


def list_models() -> list[dict[str, Any]]:
    """Every registered version, newest first within each name."""
    client = tracking.connect()
    rows = []
    for model in client.search_registered_models():
        for version in client.search_model_versions(f"name = '{model.name}'", order_by=["version_number DESC"]):
            aliases = [alias for alias, number in model.aliases.items() if str(number) == str(version.version)]
            row = {"name": model.name, "version": int(version.version), "aliases": aliases, "run_id": version.run_id}
            rows.append(row | version.tags)
    return rows
