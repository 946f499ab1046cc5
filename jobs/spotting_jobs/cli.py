"""The `spot` command, which is also what `ray job submit` runs."""

import gc
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from spotting.errors import is_not_a_bug
from spotting_jobs.commands import data, demo, evaluation, lakes, models, reading, serving, training
from spotting_jobs.terminal import escaped

_FULL, _SLIM = "spotting", "spotting-slim"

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
    lakes.convert,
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


def _installed() -> metadata.Distribution | None:
    """None where it runs from source."""
    return next((found for name in (_FULL, _SLIM) for found in metadata.distributions(name=name)), None)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        installed = _installed()
        print(f"{installed.name} {installed.version}" if installed else f"{_FULL}, run from source")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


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
    except ModuleNotFoundError as error:
        if not (installed := _installed()) or installed.name != _SLIM:
            raise
        sys.exit(
            f"spot: this needs the full package ({error.name} is missing), and only {_SLIM} is installed: "
            f"pip uninstall {_SLIM}, then pip install . in a clone"
        )
    except Exception as error:
        if not is_not_a_bug(error):
            raise
        sys.exit(f"spot: {escaped(' '.join(str(error).split()))}")
