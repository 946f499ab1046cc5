"""The training loop. Under `torch.distributed`, every worker runs it and the first one reports and saves."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.retry import with_retries
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.models.network import Network, load_network, placed, save_network
from spotting.training.feed import feed
from spotting.training.reporting import Reporter
from spotting.training.run import Run
from spotting.training.start import starting_network
from spotting.training.state import TrainingState
from spotting.training.validation import Validation, validate

type Batches = Callable[[int], Iterator[Mapping[str, np.ndarray | Tensor]]]
_REPORT_SECONDS = 3.0


def train(run: Run, batches_from: Batches, reporter: Reporter, device: torch.device, pause_after: float = 0) -> None:
    """Train until the budget is spent and write the model, or until `pause_after` seconds have passed.

    `batches_from(step)` gives this worker's batches from that step on, without end.
    """
    recipe, state = run.recipe, _load_state(run, device)
    rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    network = DistributedDataParallel(state.network) if workers > 1 else state.network
    if rank == 0 and run.start and "start_scores" not in run.notes():
        start = ModelFolder.find(run.start_model)
        before = _validate(run, placed(load_network(start), device), start.config, 0, reporter)
        run.note(start_scores=before.tally.flat_scores("val") if before else {})
    # Tuning kernels pays only where steps repeat their shapes.
    torch.backends.cudnn.benchmark = recipe.model.architecture == "glass-fast"
    resumed_at = saved_at = state.seconds
    meter, progress = _Meter(recipe.images_per_step * workers), recipe.progress(state.step, state.seconds)

    with closing(feed(batches_from(state.step), device, recipe.replay)) as batches:
        while progress < 1 and not (pause_after and state.seconds - resumed_at >= pause_after):
            began = time.monotonic()
            batch, is_new = next(batches)
            waited = time.monotonic() - began
            with torch.autocast(device.type, torch.bfloat16, enabled=state.is_mixed):
                losses = network(
                    batch, recipe.words_per_step, np.random.default_rng([recipe.seed, rank, state.step, 2])
                )
            torch.stack(list(losses.values())).sum().backward()
            state.update(learning_rate := recipe.learning_rate_at(progress))
            meter.add(losses, waited, is_new)
            report = meter.take() if meter.is_due else None
            state.seconds += _agreed(time.monotonic() - began, device, workers)
            earlier, progress = progress, recipe.progress(state.step, state.seconds)
            if rank:
                continue
            if report or progress == 1:
                _require_finite(run, state)
                reporter.progress(state.step, progress, (report or meter.take()) | {"learning_rate": learning_rate})
            if state.seconds - saved_at >= 60 * recipe.checkpoint_minutes:
                saved_at = _save_checkpoint(run, state)
            if progress < 1 and int(progress * recipe.validations) > int(earlier * recipe.validations):
                _validate(run, state.average, run.recipe.model, state.step, reporter)
    if rank == 0:
        _save_checkpoint(run, state)
        if progress == 1:
            _finish(run, state, reporter)


def _load_state(run: Run, device: torch.device) -> TrainingState:
    is_resumed = files.exists(run.checkpoint)
    state = TrainingState(starting_network(run, is_resumed), run.recipe, device)
    if is_resumed:
        state.restore(files.read_bytes(run.checkpoint))
    return state


def _agreed(seconds: float, device: torch.device, workers: int) -> float:
    """The first worker's clock, so that all take the same learning rate and the same number of steps."""
    if workers == 1:
        return seconds
    shared = torch.tensor(seconds, dtype=torch.float64, device=device)
    dist.broadcast(shared, 0)
    return float(shared)


def _require_finite(run: Run, state: TrainingState) -> None:
    if not state.is_finite():
        kept = f"; the last good checkpoint is {run.checkpoint}" if files.exists(run.checkpoint) else ""
        raise SpotError(f"the loss stopped being finite by step {state.step}; try a lower learning_rate{kept}")


def _save_checkpoint(run: Run, state: TrainingState) -> float:
    _require_finite(run, state)
    with_retries(files.write_bytes, run.checkpoint, state.to_bytes())
    return state.seconds


def _validate(run: Run, network: Network, config: ModelConfig, step: int, reporter: Reporter) -> Validation | None:
    # Validation's many shapes are not worth tuning kernels for.
    is_tuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    if validation := validate(network, config, run.validation_rows()):
        reporter.validated(step, validation.tally.flat_scores("val"), validation.picture)
    torch.backends.cudnn.benchmark = is_tuning
    return validation


def _finish(run: Run, state: TrainingState, reporter: Reporter) -> None:
    config, scores = run.recipe.model, {}
    if validation := _validate(run, state.average, run.recipe.model, state.step, reporter):
        config, scores = replace(config, min_score=validation.min_score), validation.tally.flat_scores("val")
    run.note(steps=state.step, seconds=round(state.seconds, 1), scores=scores)
    folder = save_network(state.average, config)
    if run.recipe.export:
        from spotting.inference.export import export_graphs

        export_graphs(folder)
    folder.copy_to(run.model)


class _Meter:
    """Means since the last report. Losses stay on the device until then."""

    def __init__(self, images_per_step: int) -> None:
        self._images_per_step = images_per_step
        self._reset()

    def _reset(self) -> None:
        self._losses: list[Tensor] = []
        self._names: list[str] = []
        self._waited, self._new, self._began = 0.0, 0, time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._began > _REPORT_SECONDS

    def add(self, losses: dict[str, Tensor], waited: float, is_new: bool) -> None:
        self._names = list(losses)
        self._losses.append(torch.stack(list(losses.values())).detach())
        self._waited, self._new = self._waited + waited, self._new + is_new

    def take(self) -> dict[str, float]:
        means, steps = torch.stack(self._losses).mean(0).tolist(), len(self._losses)
        seconds = time.monotonic() - self._began
        report = {"loss": sum(means)} | {f"loss/{name}": mean for name, mean in zip(self._names, means, strict=True)}
        report["speed/images_per_second"] = steps * self._images_per_step / seconds
        report["speed/waiting_share"], report["speed/new_batch_share"] = self._waited / seconds, self._new / steps
        self._reset()
        return report
