"""A run: what it learns from, and its folder in storage."""

import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice, zip_longest
from typing import Any

from spotting.data.shards import Shards, Split
from spotting.errors import SpotError
from spotting.io import files
from spotting.io.tables import Row
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import CONFIG, ModelFolder
from spotting.models.settings import stated
from spotting.synth.renderer import Renderer
from spotting.text import scripts
from spotting.text.shapes import reads_shapes
from spotting.training.batches import BatchSource
from spotting.training.evidence import Comparison
from spotting.training.recipe import Recipe
from spotting.training.tuning_batches import TuningSource

FORMAT_VERSION = 1
# Early layers, which serve any text. A fine-tune that leaves them alone forgets less, and its steps are faster.
_GENERAL_FEATURES = ("detector.stem", "detector.levels", *(f"reader.local.{layer}" for layer in range(4)))


@dataclass(frozen=True)
class Run:
    """Its folder holds `run.json`, `checkpoint.safetensors`, `start/` if it starts from a model, and then `model/`."""

    name: str
    folder: str
    recipe: Recipe
    data: tuple[Shards, ...]
    start: str | None
    """The identity of the model it starts from."""
    opened_at: float = field(default_factory=time.time, compare=False)
    """When this command's part of a budget in minutes began."""

    @classmethod
    def open(
        cls, recipe: Recipe, data: Sequence[str], start: ModelFolder | None, name: str | None, storage: str
    ) -> "Run":
        """Begin a run, or find it again. Everything that can be checked before training is checked here."""
        opened_at, shards = time.time(), tuple(Shards.open(location) for location in data)
        recipe = replace(recipe, assets=recipe.assets.absolute(), model=_model(recipe, start))
        origin = start.identity if start else None
        purpose = {"recipe": asdict(recipe), "data": [part.identity for part in shards], "from": origin}
        digest = hashlib.sha256(json.dumps(purpose | {"recipe": stated(recipe)}, sort_keys=True).encode()).hexdigest()
        name = name or f"{recipe.name}-{digest[:8]}"
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise SpotError(f"run name {name!r}: use letters, digits, '.', '_' and '-'")
        run = cls(name, files.join(files.absolute(storage), "runs", name), recipe, shards, origin, opened_at)
        run._check()
        if not files.exists(run._file("run.json")):
            if start:
                start.copy_to(run.start_model)
            run.note(format_version=FORMAT_VERSION, digest=digest, **run._plan(), **purpose)
        elif run.notes()["format_version"] > FORMAT_VERSION:
            raise SpotError(f"{run.folder}: a run from a later release; upgrade spotting")
        elif changed := _differences(run.notes(), json.loads(json.dumps(purpose))):
            raise SpotError(f"run {name} exists with another {', '.join(changed)}; choose another --name")
        notes = run.notes()
        model = _with_characters(recipe.model, notes.get("added_characters", ""))
        planned = replace(
            recipe,
            model=model.with_revision_of(notes["recipe"]["model"]),
            frozen=(*recipe.frozen, *notes.get("also_frozen", ())),
            specialist=recipe.specialist or recipe.model.is_one_string,
        )
        return replace(run, recipe=planned)

    def _plan(self) -> dict[str, Any]:
        """What a fine-tune adds to its model and leaves alone. It is stored, so that a later release goes on alike."""
        model = self.recipe.model
        labelled = {character for part in self.data for character in part.census.characters} if self.start else set()
        added = "".join(sorted(labelled - model.readable - set(model.charset)))
        frozen = list(_GENERAL_FEATURES) if self.is_distilled and not self.recipe.specialist else []
        if frozen and self._is_new_script(added):
            frozen.append("detector")  # it has learned to find scripts that cannot be read
        if self.is_distilled and model.cjk_charset:
            if not (any(map(scripts.CJK.match, labelled)) or self.recipe.learns == "cjk_reader"):
                frozen.append("cjk_reader")
            elif not self.recipe.specialist:
                frozen += [f"cjk_{part}" for part in _GENERAL_FEATURES if part.startswith("reader.")]
                # Rehearsal meets few of its thousands of classes, so the rest would only ever be pushed down.
                frozen += [] if scripts.CJK.search(added) else ["cjk_reader.class_output"]
        return {"added_characters": added, "also_frozen": frozen}

    def _is_new_script(self, added: str) -> bool:
        """Whether most of what the labels say is in characters that the model lacks, and marks as unread."""
        counts = sum((part.census.characters for part in self.data), Counter[str]())
        is_mostly_new = sum(counts[character] for character in added) > counts.total() / 2
        return is_mostly_new and reads_shapes(self.recipe.model.charset) and self.recipe.learns == "all"

    @property
    def is_distilled(self) -> bool:
        """Whether the model that it starts from teaches beside the labels."""
        return bool(self.start) and self.recipe.model.architecture == "glass-fast"

    @property
    def learning_readers(self) -> tuple[str, ...]:
        readers = ("reader", "cjk_reader") if self.recipe.model.cjk_charset else ("reader",)
        return tuple(name for name in readers if self.recipe.learns in ("all", name) and name not in self.recipe.frozen)

    def known_classes(self) -> dict[str, int]:
        """For each reader that gains characters, how many classes it starts with, the blank among them."""
        if not self.is_distilled:
            return {}
        start, model = ModelFolder.find(self.start_model).config, self.recipe.model
        grown = (name for name in self.learning_readers if start.charset_of(name) != model.charset_of(name))
        return {name: len(start.charset_of(name)) + 1 for name in grown}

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
        learned = self._learned
        for shards in self.data:
            shards.split("train", "val")
        if self.data and not learned:
            self.data[0].split("train")
        if not self.data and self.recipe.rendered_share == 0:
            raise SpotError("nothing to learn from: give --data, or a rendered_share over 0")
        if self.recipe.data_weights and len(self.recipe.data_weights) != len(learned):
            raise SpotError(f"data_weights needs one weight for each of the {len(learned)} datasets with train rows")

    @property
    def _learned(self) -> tuple[Split, ...]:
        return tuple(part.for_training() for part in self.data if "train" in part.splits)

    def batches(self) -> BatchSource:
        if not self.is_distilled:
            return BatchSource(self.recipe, self._learned)
        cases = [part.census.case for part in self.data if "train" in part.splits]
        is_caseless = tuple(case != "mixed" and not self.recipe.literal_labels for case in cases)
        return TuningSource(
            self.recipe, self._learned, self.learning_readers, self.notes().get("added_characters", ""), is_caseless
        )

    def validation_rows(self) -> Iterator[Row]:
        """From each dataset in turn."""
        each = -(-self.recipe.validation_images // max(len(self.data), 1))
        in_turn = zip_longest(*(islice(shards.validation_rows(), each) for shards in self.data))
        return filter(None, chain.from_iterable(in_turn))

    def _file(self, name: str) -> str:
        return files.join(self.folder, name)

    @property
    def checkpoint(self) -> str:
        return self._file("checkpoint.safetensors")

    @property
    def start_model(self) -> str:
        return self._file("start")

    def kept_model(self, step: int) -> str:
        """Where a fine-tune's best checkpoint lies until the run ends."""
        return self._file(f"kept/{step}")

    @property
    def model(self) -> str:
        return self._file("model")

    @property
    def is_finished(self) -> bool:
        return files.exists(files.join(self.model, CONFIG))

    @property
    def comparison(self) -> Comparison:
        """Of a finished fine-tune's model with the one that it started from, on the validation rows."""
        before, after = (self.notes().get(name, {}) for name in ("start_scores", "scores"))
        return Comparison(before.get("val/score", 0), after.get("val/score", 0), after.get("val/words", 0))

    @property
    def against_start(self) -> str:
        return "unchanged" if self.notes().get("kept", {}).get("step") == 0 else self.comparison.verdict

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


def _with_characters(model: ModelConfig, added: str) -> ModelConfig:
    """New characters go at the end of their reader's classes, so the known ones keep theirs."""
    cjk = "".join(scripts.CJK.findall(added)) if model.cjk_charset else ""
    others = "".join(character for character in added if character not in cjk)
    return replace(model, charset=model.charset + others, cjk_charset=model.cjk_charset + cjk)


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Only what was stored is compared, so that a run outlives a release that adds a setting."""
    changed = []
    for name in stored.keys() & wanted.keys():
        if isinstance(stored[name], dict):
            changed += _differences(stored[name], wanted[name])
        elif stored[name] != wanted[name]:
            changed.append(name)
    return sorted(changed)
