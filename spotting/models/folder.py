"""A model on disk: `config.json`, `weights.safetensors` and an ONNX graph for each stage. No pickle."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from spotting.errors import SpotError
from spotting.io import files
from spotting.models.config import ModelConfig
from spotting.models.settings import stated

FORMAT_VERSION = 1
DEFAULT_MODEL = "glass-fast"
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
EIGHT_BIT, SEVEN_BIT = ".int8", ".int7"  # end the names of a stage's faster, optional graphs
_MODEL_SOURCES = "spotting.model_sources"  # entry points: a URI's scheme, to a function from the URI to a ModelFolder
SHIPPED = Path(__file__).parent.parent / "weights"


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @classmethod
    def find(cls, model: str) -> "ModelFolder":
        """A shipped name, a folder, or a URI such as `models:/NAME@ALIAS`, which another package resolves.

        A remote folder is copied for the life of the process.
        """
        shipped = sorted(config.parent.name for config in SHIPPED.glob(f"*/{CONFIG}"))
        if model in shipped:
            return cls(SHIPPED / model)
        if uri := re.match(r"(\w{2,}):/(?!/)", model):
            from importlib.metadata import entry_points

            for source in entry_points(group=_MODEL_SOURCES, name=uri[1]):
                return source.load()(model)
            if uri[1] == "models":
                raise SpotError(f"{model}: a registered model needs MLflow; install the full package, spotting")
        if not all(files.exists(files.join(model, name)) for name in (CONFIG, WEIGHTS)):
            raise SpotError(f"{model}: not a model folder, nor a shipped model ({', '.join(shipped)})")
        if files.is_local(model):
            return cls(Path(files.absolute(model)))
        return cls.from_files({entry.relative: files.read_bytes(entry.path) for entry in files.walk(model)})

    @classmethod
    def from_files(cls, contents: dict[str, bytes]) -> "ModelFolder":
        """A temporary folder, from what `contents` gave in another process."""
        from spotting.io.scratch import scratch_folder

        folder = cls(scratch_folder())
        for name, content in contents.items():
            (folder.path / Path(name).name).write_bytes(content)
        return folder

    def contents(self) -> dict[str, bytes]:
        """The config comes last, so that a copy made in this order is a model only once it is whole."""
        return {path.name: path.read_bytes() for path in (*self.graphs.values(), self.weights, self.path / CONFIG)}

    def copy_to(self, location: str) -> None:
        for name, content in self.contents().items():
            files.write_bytes(files.join(location, name), content)

    @property
    def weights(self) -> Path:
        return self.path / WEIGHTS

    @property
    def graphs(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self.path.glob("*.onnx"))}

    @cached_property
    def config(self) -> ModelConfig:
        try:
            stored = json.loads((self.path / CONFIG).read_text("utf-8-sig"))
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise SpotError(f"{self.path}: a model of format {version}, from a later release; upgrade spotting")
            return ModelConfig(**stored).with_revision_of(stored)
        except (ValueError, TypeError, KeyError) as error:
            raise SpotError(f"{self.path / CONFIG}: not a model's config ({error})") from error

    @cached_property
    def identity(self) -> str:
        """The architecture and a digest of the weights and config: the same wherever the model is copied."""
        digest = hashlib.sha256(self.weights.read_bytes())
        digest.update(json.dumps(json.loads((self.path / CONFIG).read_bytes()), sort_keys=True).encode())
        return f"{self.config.architecture}@{digest.hexdigest()[:12]}"


def config_file(config: ModelConfig) -> bytes:
    revision = {"revision": config.revision} if config.is_full_size else {}
    return json.dumps({"format_version": FORMAT_VERSION, **stated(config), **revision}, indent=2).encode() + b"\n"
