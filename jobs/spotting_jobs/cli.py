"""The `spot` command, which is also what `ray job submit` runs."""

import gc
import os
import sys

import typer

from spotting.errors import is_not_a_bug
from spotting_jobs.commands import data, demo, evaluation, lakes, models, reading, serving, training

app = typer.Typer(
    help="Find and read the words in photographs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    reading.read,
    lakes.score,
    lakes.search,
    data.prepare,
    data.synth,
    data.inspect,
    data.pack,
    training.train,
    evaluation.evaluate,
    models.models,
    models.promote,
    serving.serve,
    models.export,
    models.ui,
    demo.demo,
):
    app.command()(command)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Each of these saves a tenth of a short command: collecting garbage throughout the imports, and OpenVINO's
    # converter of other frameworks' models.
    gc.set_threshold(50_000)
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if not is_not_a_bug(error):
            raise
        sys.exit(f"spot: {' '.join(str(error).split())}")
