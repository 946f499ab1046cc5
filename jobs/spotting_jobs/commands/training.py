"""spot train."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from spotting_jobs.commands.options import MODEL_HELP
from spotting_jobs.terminal import note, print_table, progress_bar

if TYPE_CHECKING:
    from spotting.training.evidence import Comparison
    from spotting.training.general import Scores
    from spotting.training.run import Run


def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, or a TOML file.")],
    more_data: Annotated[list[str] | None, typer.Argument(metavar="[SHARDS]...", hidden=True)] = None,
    data: Annotated[list[str] | None, typer.Option(metavar="SHARDS...", help="Folders of shards.")] = None,
    start: Annotated[str | None, typer.Option("--from", help=f"Start from this model. {MODEL_HELP}")] = None,
    specialist: Annotated[bool, typer.Option("--specialist", help="With --from: may forget general reading.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one for each GPU, or one.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: made from the recipe, the data and --from.")] = None,
    storage: Annotated[str | None, typer.Option(help="Where runs lie; default: $SPOT_STORAGE or $SPOT_HOME.")] = None,
    local: Annotated[bool, typer.Option("--local", help="Train in this process, without Ray or MLflow.")] = False,
    steps: Annotated[int | None, typer.Option(min=1, help="A budget in steps, in place of the recipe's.")] = None,
    minutes: Annotated[float | None, typer.Option(help="A budget in wall time, in place of the recipe's.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")] = None,
    pause_after: Annotated[float, typer.Option(metavar="MINUTES", min=0, help="Checkpoint and stop by then.")] = 0,
) -> None:
    """Train a model, log it to MLflow and register it. Running it again resumes."""
    from spotting import SpotError
    from spotting.io import files
    from spotting.models.folder import ModelFolder
    from spotting.training.run import Run
    from spotting_jobs.recipe_files import load_recipe

    if local and (workers or 1) > 1:
        raise SpotError("--local trains in one process; leave out --workers")
    budget = [f"steps={steps or 0}", f"minutes={minutes or 0}"] if steps or minutes else []
    run = Run.open(
        load_recipe(recipe, [*budget, *["specialist=true"] * specialist, *(settings or [])], bool(start)),
        [*(data or []), *(more_data or [])],
        ModelFolder.find(start) if start else None,
        name,
        storage or os.environ.get("SPOT_STORAGE") or str(files.home()),
    )
    registered = run_training(run, workers, local, 60 * pause_after)
    if not run.is_finished:
        print(f"Run {run.name} is paused. The same command resumes it.")
        return
    print_scores(run)
    print(f"Model: {run.model}")
    if registered:
        print(f"Registered: {registered}")


def run_training(run: "Run", workers: int | None, local: bool = False, pause_after: float = 0) -> str | None:
    """Returns the registered model's URI, if there is one."""
    from spotting.io import files

    state = "is finished already" if run.is_finished else "resumes" if files.exists(run.checkpoint) else "starts"
    note(f"Run {run.name} {state}")
    _note_labels(run)
    with progress_bar("Training") as show:
        if not local:
            from spotting_pipelines.training.train import train

            return train(run, _TerminalReporter(show), workers, pause_after)
        if not run.is_finished:
            from spotting.training.local import train_locally

            train_locally(run, _TerminalReporter(show), pause_after)
    return None


def _note_labels(run: "Run") -> None:
    if added := run.notes().get("added_characters"):
        note(f"The charset gains {len(added):,} characters: {added[:60]!r}")
    labelled = {character for shards in run.data for character in shards.census.characters}
    if unknown := sorted(labelled - run.recipe.model.readable):
        note(f"Words with characters that the model lacks are not learned as text: {''.join(unknown[:40])!r}")
    for reason, count in run.unlearnable().items():
        note(f"Labels that are {reason}, and are not learned as text: {count:,}")


def print_scores(run: "Run") -> None:
    notes = run.notes()
    if "kept" in notes:
        _print_fine_tune(run)
    elif scores := notes["scores"]:
        names = ("detection_hmean", "end_to_end_precision", "end_to_end_recall", "end_to_end_hmean")
        print_table([{"validation": "trained"} | {name: scores[f"val/{name}"] for name in names}])
    if not notes["scores"]:
        print("Not validated: that takes val rows, or 20 train images.")
    if not run.recipe.steps and (seconds := notes["seconds"]) < 60 * run.recipe.minutes / 3:
        print(f"Only {seconds:.0f} s went to training, and the rest to checks and export; give it more --minutes.")


def _print_fine_tune(run: "Run") -> None:
    notes, comparison = run.notes(), run.comparison
    print_comparison(("before", "after"), comparison, notes["start_general"], notes["general"])
    step, share = notes["kept"]["step"], notes["kept"]["share"]
    if step == 0:
        last = notes["last_scores"].get("val/score", 0)
        reason = f"scored {last:.1f}" if last < comparison.before else "lost general reading, which --specialist allows"
        print(f"The model is still {run.start}: no checkpoint was better. The last {reason}.")
    else:
        averaged = f", averaged with {1 - share:.0%} of the starting weights to keep general reading" * (share < 1)
        print(f"Kept step {step:,} of {notes['steps']:,}{averaged}.")
    if comparison.verdict == "no evidence":
        print(f"There is no evidence that it reads your data better: {comparison}.")


def print_comparison(names: tuple[str, str], on_data: "Comparison", before: "Scores", after: "Scores") -> None:
    """Two models' scores on the user's validation rows and on the general check."""
    from spotting.training.general import overall

    scores = {f"your data, {on_data.words:,} words": (on_data.before, on_data.after)} if on_data.words else {}
    if before and after:
        scores["general reading"] = overall(before, after)
        scores |= {f"  {script}": (before[script], after[script]) for script in before if script in after}
    print_table([{"score": row, names[0]: f"{old:.1f}", names[1]: f"{new:.1f}"} for row, (old, new) in scores.items()])


class _TerminalReporter:
    def __init__(self, show: Callable[[float, str], None]) -> None:
        self._show = show

    def progress(self, step: int, share: float, metrics: dict[str, float]) -> None:
        detail = f"step {step:,}, loss {metrics['loss']:.3f}, {metrics['speed/images_per_second']:.0f} images/s"
        replayed = 1 - metrics["speed/new_batch_share"]
        self._show(share, f"{detail}, {replayed:.0%} replayed" if replayed else detail)

    def validated(self, step: int, scores: dict[str, float], picture: object) -> None:
        rows = f"{scores['val/words']:,} words in {scores['val/images']:,} images"
        note(f"Validation at step {step:,}: {scores['val/score']:.1f}, on {rows}")
