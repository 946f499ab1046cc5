"""spot evaluate."""

from typing import Annotated, Any

import typer

from spotting.errors import SpotError
from spotting_jobs.commands.options import MODEL_HELP, Json, Lines, Shards
from spotting_jobs.terminal import image_progress, print_json, print_table


def evaluate(
    shards: Shards,
    model: Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Default: glass-fast.")] = None,
    predictions: Annotated[str | None, typer.Option(help="Result rows: a Parquet folder or JSON Lines.")] = None,
    split: Annotated[str | None, typer.Option(help="Default: test, else val.")] = None,
    protocol: Annotated[str, typer.Option(help="standard, strict, or mango (IoU 0.1).")] = "standard",
    lexicon: Annotated[str, typer.Option(help="none, strong, weak, generic or full.")] = "none",
    words: Annotated[str | None, typer.Option(help="The lexicon's file; for strong, a folder or archive.")] = None,
    rotate: Annotated[str, typer.Option(metavar="DEGREES|random", help="Turn each image first.")] = "0",
    lines: Lines = False,
    report: Annotated[str | None, typer.Option(help="Where to save the HTML report; default: the work folder.")] = None,
    as_json: Json = False,
) -> None:
    """Measure detection, end-to-end and word-spotting H-mean, and log them to MLflow."""
    from spotting_pipelines.evaluation.evaluate import evaluate

    if rotate != "random" and not rotate.removeprefix("-").replace(".", "", 1).isdecimal():
        raise SpotError(f"--rotate {rotate}: give degrees, or random")
    with image_progress("Evaluating") as progress:
        figures = evaluate(
            shards,
            model,
            predictions=predictions,
            split=split,
            protocol=protocol,
            lexicon=lexicon,
            words=words,
            rotate="random" if rotate == "random" else float(rotate),
            lines=lines,
            report=report,
            progress=progress,
        )
    (print_json if as_json else print_figures)(figures)


def print_figures(figures: dict[str, Any]) -> None:
    subject = figures.get("model") or figures["predictions"]
    print(f"{subject} on the {figures['split']} split: {figures['images']:,} images, {figures['truths']:,} words")
    print(f"Protocol: {figures['protocol']}")
    # A model that reads one string from the whole image outlines nothing.
    if figures["truths"] and (figures["detection"]["recall"] or not figures["strings"]):
        tasks = ("detection", "end_to_end", "word_spotting")
        print_table([{"task": task.replace("_", " "), **figures[task]} for task in tasks])
    if figures["strings"]:
        print_table(figures["strings"])
    print(f"Report: {figures['report']}")
