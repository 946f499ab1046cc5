"""spot evaluate."""

from typing import Annotated, Any

import typer

from spotting.errors import SpotError
from spotting_jobs.commands.options import MODEL_HELP, Json, Lines, Shards
from spotting_jobs.terminal import escaped, image_progress, note, print_json, print_table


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
    """Measure H-mean and character accuracy against labels, and log them to MLflow."""
    from spotting_pipelines.evaluation.evaluate import evaluate

    if rotate != "random" and not rotate.removeprefix("-").replace(".", "", 1).isdecimal():
        raise SpotError(f"--rotate {rotate}: give degrees, as in --rotate 90, or --rotate random")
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
    subject, text = figures.get("model") or figures["predictions"], figures["text"]
    if figures.get("unpredicted"):
        note(f"{figures['unpredicted']:,} images have no prediction, and count as all missed")
    truths = f"{figures['truths']:,} words" if figures["truths"] else f"{text['true_tokens']:,} tokens"
    print(escaped(f"{subject} on the {figures['split']} split: {figures['images']:,} images, {truths}"))
    print(f"Protocol: {figures['protocol']}")
    tasks = {}
    # A model that reads one string from the whole image outlines nothing.
    if figures["truths"] and (figures["detection"]["recall"] or not figures["strings"]):
        tasks = {task.replace("_", " "): figures[task] for task in ("detection", "end_to_end", "word_spotting")}
    tasks |= {"tokens, anywhere": text["tokens"], "characters, anywhere": text["characters"]}
    print_table([{"task": task, **scores} for task, scores in tasks.items()])
    print(f"Character accuracy: {text['character_accuracy']}")
    if figures["strings"]:
        print_table(figures["strings"])
    print(escaped(f"Report: {figures['report']}"))
