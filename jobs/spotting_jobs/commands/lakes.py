"""spot score, spot search."""

import posixpath
from itertools import islice
from typing import Annotated, Any

import typer

from spotting.errors import SpotError
from spotting_jobs.commands.options import Characters, Json, Lexicon, Lines, MinScore, Model, Size, reading_options
from spotting_jobs.terminal import duration, image_progress, note, print_json

_MOST_DRAWN = 100


def score(
    lake: Annotated[str, typer.Argument(help="A folder or prefix, a glob, a .txt list of paths, or Parquet.")],
    out: Annotated[str, typer.Argument(help="The folder to write Parquet results to.")],
    model: Model = "glass-fast",
    column: Annotated[str | None, typer.Option(help="A Parquet lake's column of images or paths.")] = None,
    retry_errors: Annotated[bool, typer.Option("--retry-errors", help="Read images with an error row again.")] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Read N images, and estimate the rest.")
    ] = None,
    min_workers: Annotated[int, typer.Option(min=1)] = 1,
    max_workers: Annotated[int | None, typer.Option(min=1, help="Default: all that the cluster can hold.")] = None,
    gpus: Annotated[float | None, typer.Option(help="For each worker, from 0 to 1. Default: by the cores.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, max=1000, help="Images in one task, at most.")] = None,
    decoders: Annotated[int, typer.Option(min=0, help="CPU workers that fetch and decode for the readers.")] = 0,
    min_score: MinScore = None,
    size: Size = None,
    characters: Characters = None,
    lexicon: Lexicon = None,
    lines: Lines = False,
) -> None:
    """Read every image of LAKE on Ray. Running it again does only what is missing."""
    from spotting_pipelines.execution.fleet import Fleet
    from spotting_pipelines.scoring.score import score

    fleet = Fleet(min_workers=min_workers, max_workers=max_workers, gpus=gpus, batch_size=batch_size, decoders=decoders)
    options = reading_options(min_score, size, characters, lexicon, lines)
    with image_progress("Scoring") as progress:
        scored = score(
            lake,
            out,
            model,
            column=column,
            retry_errors=retry_errors,
            sample=sample,
            fleet=fleet,
            progress=progress,
            **options,
        )
    if scored.tracking_fault:
        note(f"The summary is not in MLflow: {scored.tracking_fault}")
    print(
        f"{scored.images - scored.left:,} images have rows in {out}. Read now: {scored.read:,}, with {scored.words:,} "
        f"words and {scored.errors:,} errors. Other files skipped: {scored.skipped_files:,}."
    )
    if sample:
        estimate = f"about {duration(scored.seconds_left)} on {scored.workers:,} workers"
        print(f"The other {scored.left:,} images would take {estimate}." if scored.left else "No image is left.")


def search(
    out: Annotated[str, typer.Argument(help="A folder of results.")],
    query: Annotated[str, typer.Argument(help="A word or phrase.")],
    fuzzy: Annotated[bool, typer.Option("--fuzzy", help="Allow a wrong letter, or two in a long word.")] = False,
    regex: Annotated[bool, typer.Option("--regex", help="QUERY is a regular expression.")] = False,
    match_case: Annotated[bool, typer.Option("--match-case")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many images.")] = None,
    draw: Annotated[str | None, typer.Option(metavar="DIR", help="Draw the first 100 hits, or --limit.")] = None,
    as_json: Json = False,
) -> None:
    """Find images by their text. Prints each one's path and what matched."""
    from spotting_pipelines.scoring.search import Query, search

    if fuzzy and regex:
        raise SpotError("choose one of --fuzzy and --regex")
    wanted, count = Query(query, "fuzzy" if fuzzy else "regex" if regex else "exact", match_case), 0
    for count, hit in enumerate(islice(search(out, wanted, with_words=bool(as_json or draw)), limit), 1):
        if as_json:
            print_json(hit)
        else:
            print(f"{hit['path']}\t{' | '.join(' '.join(match.split()) for match in hit['matches'])}")
        if draw and count <= (limit or _MOST_DRAWN):
            _draw(hit, draw, count)
    note(f"{count:,} images")


def _draw(hit: dict[str, Any], folder: str, number: int) -> None:
    from spotting import ImageError, Word
    from spotting.io import drawing, files, images
    from spotting_pipelines.scoring import lakes
    from spotting_pipelines.scoring.search import matching_words

    try:
        image = images.decode(lakes.content_of(lakes.entry_of(hit["path"])))
    except ImageError as error:
        note(f"spot: {hit['path']}: not drawn: {error}")
        return
    name = f"{number:04d}-{posixpath.basename(hit['path'])[-50:]}.jpg"
    drawing.save(drawing.draw(image, map(Word.from_row, matching_words(hit))), files.join(folder, name))
