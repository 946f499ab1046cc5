"""The training loop. Under `torch.distributed`, every worker runs it and the first one reports and saves."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.retry import with_retries
from spotting.models.folder import ModelFolder
from spotting.models.network import Network, fold_norms, load_network, placed, save_network
from spotting.training.budget import Budget
from spotting.training.distillation import Distillation
from spotting.training.feed import feed
from spotting.training.reporting import Reporter
from spotting.training.run import Run
from spotting.training.selection import Selection
from spotting.training.start import starting_network
from spotting.training.state import TrainingState

type Batches = Callable[[int], Iterator[Mapping[str, np.ndarray | Tensor]]]
_REPORT_SECONDS = 3.0


def train(run: Run, batches_from: Batches, reporter: Reporter, device: torch.device, pause_after: float = 0) -> None:
    """Train until the budget is spent and write the model, or until `pause_after` seconds have passed.

    `batches_from(step)` gives this worker's batches from that step on, without end.
    """
    recipe, state = run.recipe, _load_state(run, device)
    rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    objective = _objective(run, state)
    network = DistributedDataParallel(objective) if workers > 1 else objective
    selection, graphs = Selection(run, reporter, device), None
    if rank == 0:
        selection.score_the_start()
        # Graphs do not depend on the weights' values, so a run on the clock traces them first.
        graphs = _graphs(run, state.average) if recipe.minutes else None
    notes = run.notes()
    budget = Budget(recipe, state, run.opened_at, notes.get("validation_seconds", 0))
    # Export reads about as many pictures as the general check does.
    budget.closing_seconds = notes.get("general_seconds", 0) if graphs else 0
    # Tuning kernels pays only where steps repeat their shapes.
    torch.backends.cudnn.benchmark = recipe.model.architecture == "glass-fast" and not run.is_distilled
    resumed_at = saved_at = state.seconds
    meter, [progress] = _Meter(recipe.images_per_step * workers), _agreed([budget.progress()], device, workers)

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
            state.seconds, earlier = state.seconds + time.monotonic() - began, progress
            state.seconds, progress = _agreed([state.seconds, budget.progress()], device, workers)
            if rank:
                continue
            if report or progress == 1:
                _require_finite(run, state)
                reporter.progress(state.step, progress, (report or meter.take()) | {"learning_rate": learning_rate})
            if state.seconds - saved_at >= 60 * recipe.checkpoint_minutes:
                saved_at = _save_checkpoint(run, state, budget)
            if budget.is_validation_due(earlier, progress):
                budget.validation_seconds = max(notes.get("validation_seconds", 0), _validate(run, state, selection))
    if rank == 0:
        _save_checkpoint(run, state, budget)
        if progress == 1:
            _validate(run, state, selection)
            _finish(run, state, selection, graphs)


def _load_state(run: Run, device: torch.device) -> TrainingState:
    is_resumed = files.exists(run.checkpoint)
    fixed_norms = run.is_distilled or bool(run.start and not run.recipe.specialist)
    state = TrainingState(starting_network(run, is_resumed), run.recipe, device, fixed_norms, run.known_classes())
    if is_resumed:
        state.restore(files.read_bytes(run.checkpoint))
    return state


def _objective(run: Run, state: TrainingState) -> torch.nn.Module:
    """What gives a batch's losses."""
    if not run.is_distilled:
        return state.network
    teacher = placed(fold_norms(load_network(ModelFolder.find(run.start_model))), state.device)
    return Distillation(state.network, teacher, run.learning_readers, run.recipe.literal_labels)


def _agreed(times: list[float], device: torch.device, workers: int) -> list[float]:
    """The first worker's clock, so that all take the same learning rate and the same number of steps."""
    if workers == 1:
        return times
    shared = torch.tensor(times, dtype=torch.float64, device=device)
    dist.broadcast(shared, 0)
    return shared.tolist()


def _require_finite(run: Run, state: TrainingState) -> None:
    if not state.is_finite():
        kept = f"; the last good checkpoint is {run.checkpoint}" if files.exists(run.checkpoint) else ""
        raise SpotError(f"the loss stopped being finite by step {state.step}; try a lower learning_rate{kept}")


def _save_checkpoint(run: Run, state: TrainingState, budget: Budget) -> float:
    _require_finite(run, state)
    state.wall_seconds, state.saved_at = budget.wall_seconds, time.time()
    with_retries(files.write_bytes, run.checkpoint, state.to_bytes())
    return state.seconds


def _validate(run: Run, state: TrainingState, selection: Selection) -> float:
    """Returns the seconds that it took."""
    _require_finite(run, state)
    # Validation's many shapes are not worth tuning kernels for.
    is_tuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    began = time.time()
    selection.consider(state.average, state.step)
    torch.backends.cudnn.benchmark = is_tuning
    return time.time() - began


def _graphs(run: Run, network: Network) -> ModelFolder | None:
    """A model with the graphs that this one will have, if it is to have any."""
    if not (run.recipe.export and network.stages()):
        return None
    from spotting.inference.export import can_lend_graphs, trace_graphs

    folder = save_network(network, run.recipe.model)
    if run.start and can_lend_graphs(start := ModelFolder.find(run.start_model), folder):
        return start
    trace_graphs(folder)
    return folder


def _finish(run: Run, state: TrainingState, selection: Selection, graphs: ModelFolder | None) -> None:
    run.note(steps=state.step, seconds=round(state.seconds, 1))
    folder = selection.chosen(state.average)
    if folder and (graphs := graphs or _graphs(run, state.average)):
        from spotting.inference.export import export_graphs

        export_graphs(folder, graphs)
        # A part that did not learn keeps its rounding, which was calibrated with fonts that may not be here.
        for name, graph in graphs.graphs.items():
            if name.partition(".")[0] in run.recipe.frozen:
                shutil.copy(graph, folder.path)
    (folder or ModelFolder.find(run.start_model)).copy_to(run.model)
    selection.discard_checkpoints()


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
