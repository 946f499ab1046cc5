"""Validates a run's checkpoints, and chooses the model that it ends with.

A run from nothing ends with its last weights. A fine-tune ends with the best on the user's rows among those that
keep general reading, which may be the model that it started from. The run's notes hold the choice so far.
"""

import copy
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from spotting.inference.torch_engine import TorchEngine
from spotting.io import files
from spotting.io.tables import Row
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.models.network import Network, load_network, placed, save_network
from spotting.spotter import Spotter
from spotting.training import general
from spotting.training.evidence import FEWEST_WORDS
from spotting.training.reporting import Reporter
from spotting.training.run import Run
from spotting.training.start import starting_network
from spotting.training.validation import validate

_SHARES = (1.0, 0.7, 0.4)  # of the way from the starting weights to a checkpoint's
_ALLOWED_LOSS = 0.75 * general.ALLOWED_LOSS  # promotion checks again, on the exported graphs
_MOST_WORDS = 2000  # that a fine-tune validates on
_MOST_TIME = 0.05  # of a budget in minutes, for one pass over them


class Selection:
    def __init__(self, run: Run, reporter: Reporter, device: torch.device) -> None:
        self._run, self._reporter, self._device = run, reporter, device

    def score_the_start(self) -> None:
        """Once for each fine-tune. It also fixes how many rows are used, and times what later checks will take."""
        run = self._run
        if not run.start or "kept" in run.notes():
            return
        start = ModelFolder.find(run.start_model)
        network, began = placed(load_network(start), self._device), time.time()
        scores, _ = self._validate(network, start.config, self._affordable_rows(), 0)
        validated = time.time()
        check = _general_scores(network, start.config)
        run.note(
            start_scores=scores,
            start_general=check,
            scores=scores,
            general=check,
            kept={"step": 0, "share": 0},
            validation_seconds=round(time.time() - began, 1),
            general_seconds=round(time.time() - validated, 1),
        )

    def consider(self, network: Network, step: int) -> None:
        run, config, notes = self._run, self._run.recipe.model, self._run.notes()
        rows = notes["start_scores"].get("val/images", 0) if run.start else None
        scores, min_score = self._validate(network, config, islice(run.validation_rows(), rows), step)
        if not run.start:
            run.note(scores=scores, min_score=min_score)
            return
        run.note(last_scores=scores)
        if _is_worse(scores, notes):
            return
        for share in _SHARES:
            blend = network if share == 1 else self._blended(network, share)
            check = _general_scores(blend, config)
            if run.recipe.specialist or not general.forgotten(notes["start_general"], check, _ALLOWED_LOSS):
                break
        else:
            return
        if share < 1:
            scores, min_score = self._validate(blend, config, islice(run.validation_rows(), rows), None)
        if not _is_worse(scores, notes):
            save_network(blend, replace(config, min_score=min_score)).copy_to(run.kept_model(step))
            run.note(scores=scores, general=check, kept={"step": step, "share": share})

    def chosen(self, last: Network) -> ModelFolder | None:
        """A temporary folder without graphs, or None for the model that the run started from."""
        run, notes = self._run, self._run.notes()
        if not run.start:
            return save_network(last, replace(run.recipe.model, min_score=notes["min_score"]))
        step = notes["kept"]["step"]
        return ModelFolder.from_files(ModelFolder.find(run.kept_model(step)).contents()) if step else None

    def discard_checkpoints(self) -> None:
        if files.exists(folder := self._run.kept_model(0).rpartition("/")[0]):
            files.remove_folder(folder)

    def _affordable_rows(self) -> Iterator[Row]:
        seconds, words = _MOST_TIME * 60 * self._run.recipe.minutes or float("inf"), 0
        began = time.time()
        for row in self._run.validation_rows():
            yield row
            words += sum(len(word["text"].split()) for word in row["words"] if not word["ignore"])
            if words >= _MOST_WORDS or (words >= 4 * FEWEST_WORDS and time.time() - began > seconds):
                return

    def _validate(
        self, network: Network, config: ModelConfig, rows: Iterator[Row], step: int | None
    ) -> tuple[dict[str, float], float]:
        """The scores, and the threshold that they are at. With a `step`, they are reported."""
        # A threshold that suits the user's rows would change what is read everywhere else.
        may_choose = not self._run.start or self._run.recipe.specialist
        if not (validation := validate(network, config, rows, may_choose)):
            return {}, config.min_score
        if step is not None:
            self._reporter.validated(step, validation.scores(), validation.picture)
        return validation.scores(), validation.min_score

    def _blended(self, network: Network, share: float) -> Network:
        start, blend = starting_network(self._run, False).state_dict(), copy.deepcopy(network)
        for name, tensor in blend.state_dict().items():
            if tensor.is_floating_point():
                tensor.lerp_(start[name].to(tensor.device), 1 - share)
        return blend


def _general_scores(network: Network, config: ModelConfig) -> general.Scores:
    return general.general_scores(Spotter(config, "validation", lambda _: TorchEngine(network)))


def _is_worse(scores: dict[str, float], notes: dict[str, Any]) -> bool:
    """Than the best so far. A tie goes to the later checkpoint."""
    return bool(scores.get("val/score", 0) < notes["scores"].get("val/score", 0))
