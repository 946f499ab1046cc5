"""A run: what it learns from, and its folder in storage."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from spotting.data.shards import Shards
from spotting.errors import SpotError
from spotting.io import files
from spotting.io.tables import Row
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import CONFIG, ModelFolder
from spotting.models.settings import stated
from spotting.synth.renderer import Renderer
from spotting.training.batches import BatchSource
from spotting.training.recipe import Recipe

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    """Its folder holds `run.json`, `checkpoint.safetensors`, `start/` if it starts from a model, and then `model/`."""

    name: str
    folder: str
    recipe: Recipe
    data: tuple[Shards, ...]
    start: str | None
    """The identity of the model it starts from."""

    @classmethod
    def open(
        cls, recipe: Recipe, data: Sequence[str], start: ModelFolder | None, name: str | None, storage: str
    ) -> "Run":
        """Begin a run, or find it again. Everything that can be checked before training is checked here."""
        shards = tuple(Shards.open(location) for location in data)
        recipe = replace(recipe, assets=recipe.assets.absolute(), model=_model(recipe, start))
        origin = start.identity if start else None
        purpose = {"recipe": asdict(recipe), "data": [part.identity for part in shards], "from": origin}
        digest = hashlib.sha256(json.dumps(purpose | {"recipe": stated(recipe)}, sort_keys=True).encode()).hexdigest()
        name = name or f"{recipe.name}-{digest[:8]}"
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise SpotError(f"run name {name!r}: use letters, digits, '.', '_' and '-'")
        run = cls(name, files.join(files.absolute(storage), "runs", name), recipe, shards, origin)
        run._check()
        if not files.exists(run._file("run.json")):
            if start:
                start.copy_to(run.start_model)
            labelled = {character for part in shards for character in part.census.characters} if start else set()
            added = "".join(sorted(labelled - recipe.model.readable - set(recipe.model.charset)))
            run.note(format_version=FORMAT_VERSION, digest=digest, added_characters=added, **purpose)
        elif run.notes()["format_version"] > FORMAT_VERSION:
            raise SpotError(f"{run.folder}: a run from a later release; upgrade spotting")
        elif changed := _differences(run.notes(), json.loads(json.dumps(purpose))):
            raise SpotError(f"run {name} exists with another {', '.join(changed)}; choose another --name")
        # New characters go at the end, so the known ones keep their classes.
        charset = recipe.model.charset + run.notes().get("added_characters", "")
        model = replace(recipe.model, charset=charset).with_revision_of(run.notes()["recipe"]["model"])
        return replace(run, recipe=replace(recipe, model=model))

    def unlearnable(self) -> dict[str, int]:
        """How many training labels are learned as places but not as text, by reason."""
        model, counts = architecture(self.recipe.model), Counter[str]()
        for shards in self.data:
            for (length, aspect), count in shards.census.shapes.items():
                if not 0 < length <= model.longest_text(aspect):
                    counts["too long" if length else "empty"] += count
        return dict(counts)

    def _check(self) -> None:
        architecture(self.recipe.model)
        Renderer(self.recipe.assets)
        learned = self.batches().data
        for shards in self.data:
            shards.split("train", "val")
        if self.data and not learned:
            self.data[0].split("train")
        if not self.data and self.recipe.rendered_share == 0:
            raise SpotError("nothing to learn from: give --data, or a rendered_share over 0")
        if self.recipe.data_weights and len(self.recipe.data_weights) != len(learned):
            raise SpotError(f"data_weights needs one weight for each of the {len(learned)} datasets with train rows")

    def batches(self) -> BatchSource:
        return BatchSource(self.recipe, tuple(part.for_training() for part in self.data if "train" in part.splits))

    def validation_rows(self) -> Iterator[Row]:
        for shards in self.data:
            yield from islice(shards.validation_rows(), -(-self.recipe.validation_images // len(self.data)))

    def _file(self, name: str) -> str:
        return files.join(self.folder, name)

    @property
    def checkpoint(self) -> str:
        return self._file("checkpoint.safetensors")

    @property
    def start_model(self) -> str:
        return self._file("start")

    @property
    def model(self) -> str:
        return self._file("model")

    @property
    def is_finished(self) -> bool:
        return files.exists(files.join(self.model, CONFIG))

    @property
    def is_worse(self) -> bool:
        """Whether a finished run's model scores less on validation than the one it started from."""
        before, after = (
            self.notes().get(name, {}).get("val/end_to_end_hmean", 0) for name in ("start_scores", "scores")
        )
        return bool(after < before)

    def notes(self) -> dict[str, Any]:
        return json.loads(files.read_bytes(self._file("run.json")))

    def note(self, **facts: Any) -> None:
        known = self.notes() if files.exists(self._file("run.json")) else {}
        files.write_bytes(self._file("run.json"), json.dumps(known | facts, indent=2).encode())


def _model(recipe: Recipe, start: ModelFolder | None) -> ModelConfig:
    """A run from a model has that model's config. No weight depends on how long a text may be, so that can grow."""
    wanted = recipe.model
    if start is None:
        return wanted
    is_stated = wanted != ModelConfig() or recipe.name == wanted.architecture
    if is_stated and wanted.architecture != start.config.architecture:
        raise SpotError(
            f"the recipe trains {wanted.architecture}, but --from gives a {start.config.architecture} model; to borrow "
            "the parts that they share, leave out --from and give --set pretrained=MODEL"
        )
    if wanted.architecture == start.config.architecture != "mango-r50":
        return replace(start.config, max_length=max(start.config.max_length, wanted.max_length))
    return start.config


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Only what was stored is compared, so that a run outlives a release that adds a setting."""
    changed = []
    for name in stored.keys() & wanted.keys():
        if isinstance(stored[name], dict):
            changed += _differences(stored[name], wanted[name])
        elif stored[name] != wanted[name]:
            changed.append(name)
    return sorted(changed)
