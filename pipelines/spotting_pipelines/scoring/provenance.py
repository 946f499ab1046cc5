"""What made a folder's rows, and so whether a job may add its own to them."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.retry import with_retries
from spotting.models.folder import SHIPPED, ModelFolder
from spotting.options import Options
from spotting.spotter import model_id

# Later releases note their shipped models in each folder's manifest, so this list is closed.
_SHIPPED_UP_TO_0_3 = {
    "glass-fast@fd3258dd91cf": "glass-fast",
    "mango-fast@34c645a0a0ba": "mango-fast",
    "mango-plate@35dfae62a23b": "mango-plate",
}


@dataclass(slots=True)
class Provenance:
    """A job's `model` and `settings`, beside what the folder's manifest says of earlier jobs."""

    out: str
    model: str
    settings: dict[str, Any] = field(default_factory=dict)
    shipped_name: str | None = None
    _manifest: dict[str, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        with suppress(FileNotFoundError):
            try:
                self._manifest = json.loads(with_retries(files.read_bytes, self._location))
            except ValueError as error:
                raise SpotError(f"{self._location}: is damaged; delete it to go on") from error

    @classmethod
    def of(cls, out: str, folder: ModelFolder, options: Options, keep: list[str]) -> Provenance:
        """The settings are the options that differ from the model's own."""
        defaults = asdict(Options.of(folder.config, {}))
        settings = {name: value for name, value in asdict(options).items() if value != defaults[name]}
        if options.lexicon:
            settings["lexicon"] = hashlib.sha256("\n".join(options.lexicon).encode()).hexdigest()[:12]
        if keep:
            settings["keep"] = sorted(keep)
        return cls(out, model_id(folder), settings, folder.path.name if folder.path.parent == SHIPPED else None)

    @property
    def _location(self) -> str:
        return files.join(self.out, files.META, "manifest.json")

    @property
    def settings_text(self) -> str:
        return json.dumps(self.settings, sort_keys=True)

    def _is_same_model(self, model: str) -> bool:
        """The same weights, or the same shipped model in another release."""
        shipped = _SHIPPED_UP_TO_0_3 | self._manifest.get("shipped", {})
        is_same_name = self.shipped_name is not None and shipped.get(_weights(model)) == self.shipped_name
        return is_same_name or _weights(model) == _weights(self.model)

    def require_compatible(self, model: str, settings: str) -> None:
        """Refuses to add to rows of another model or other settings."""
        # A finished rescore leaves such rows only for images that are gone.
        last = self._manifest.get("rescored")
        if last and last["settings"] == self.settings_text and self._is_same_model(last["model"]):
            return
        way_on = "add --rescore to replace them, or choose another folder"
        if not self._is_same_model(model):
            raise SpotError(f"{self.out}: holds results of {model}, not of {self.model}; {way_on}")
        if settings != self.settings_text:
            theirs, ours = ("the defaults" if one == "{}" else one for one in (settings, self.settings_text))
            raise SpotError(f"{self.out}: holds results read with {theirs}, not with {ours}; {way_on}")

    def record_start(self, is_rescoring: bool) -> None:
        shipped = {_weights(self.model): self.shipped_name} if self.shipped_name else {}
        rescored = None if is_rescoring else self._manifest.get("rescored")
        self._save({"shipped": self._manifest.get("shipped", {}) | shipped, "rescored": rescored})

    def record_rescored(self) -> None:
        self._save(self._manifest | {"rescored": {"model": self.model, "settings": self.settings_text}})

    def _save(self, manifest: dict[str, Any]) -> None:
        if manifest != self._manifest:
            with_retries(files.write_bytes, self._location, json.dumps(manifest, indent=2).encode())
            self._manifest = manifest


def _weights(model: str) -> str:
    """A result's `model` without the digest of graphs and code."""
    return model.partition(".")[0]
