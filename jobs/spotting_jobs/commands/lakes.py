"""spot score, spot search, spot convert."""

import posixpath
from itertools import islice
from typing import Annotated, Any, Unpack

import typer

from spotting.errors import SpotError
from spotting.options import OptionValues
from spotting_jobs.commands.options import Json, Model, with_reading_options
from spotting_jobs.terminal import duration, escaped, image_progress, note, print_json

_MOST_DRAWN = 100
_EXCEL_ROWS = 2**20

Results = Annotated[str, typer.Argument(help="A folder of results.")]


@with_reading_options
def score(
    lake: Annotated[str, typer.Argument(help="A folder or prefix, a glob, an archive, a .txt list, or Parquet.")],
    out: Annotated[str, typer.Argument(help="The folder to write Parquet results to.")],
    more_kept: Annotated[list[str] | None, typer.Argument(metavar="[COLUMN]...", hidden=True)] = None,
    model: Model = "glass-fast",
    column: Annotated[str | None, typer.Option(help="A Parquet lake's column of images or paths.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN...", help="A Parquet lake's columns to copy into the results.")
    ] = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Replace the rows of another release, model or options.")
    ] = False,
    moved_from: Annotated[str | None, typer.Option(metavar="OLD", help="Where LAKE was when it was scored.")] = None,
    retry_errors: Annotated[bool, typer.Option("--retry-errors", help="Read images with an error row again.")] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Read N images, and estimate the rest.")
    ] = None,
    min_workers: Annotated[int, typer.Option(min=1)] = 1,
    max_workers: Annotated[int | None, typer.Option(min=1, help="Default: all that the cluster can hold.")] = None,
    gpus: Annotated[float | None, typer.Option(help="For each worker, from 0 to 1. Default: by the cores.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, max=1000, help="Images in one task, at most.")] = None,
    decoders: Annotated[int, typer.Option(min=0, help="CPU workers that fetch and decode for the readers.")] = 0,
    **options: Unpack[OptionValues],
) -> None:
    """Read every image of LAKE on Ray. Running it again does only what is missing."""
    from spotting_pipelines.execution.fleet import Fleet
    from spotting_pipelines.scoring.score import score

    if more_kept and not keep:
        raise SpotError(f"{more_kept[0]}: score takes one LAKE and one OUT; put a glob in quotes")
    fleet = Fleet(min_workers=min_workers, max_workers=max_workers, gpus=gpus, batch_size=batch_size, decoders=decoders)
    with image_progress("Scoring") as progress:
        scored = score(
            lake,
            out,
            model,
            column=column,
            keep=[*(keep or ()), *(more_kept or ())],
            retry_errors=retry_errors,
            rescore=rescore,
            moved_from=moved_from,
            sample=sample,
            fleet=fleet,
            progress=progress,
            **options,
        )
    if scored.tracking_fault:
        note(f"The summary is not in MLflow: {scored.tracking_fault}")
    print(
        f"{scored.images - scored.left:,} images have rows in {escaped(out)}. Read now: {scored.read:,}, with "
        f"{scored.words:,} words and {scored.errors:,} errors. Other files skipped: {scored.skipped_files:,}."
    )
    if decoded := scored.read - scored.errors:
        share = scored.with_unread / decoded
        print(
            f"Of the images read now, {share:.1%} ({scored.with_unread:,}) have unread text: found, but not readable."
        )
    if scored.older:
        way_on = "their images are not in this lake" if rescore and not scored.left else "--rescore replaces them"
        print(f"{scored.older:,} rows are older, from another release or model; {way_on}.")
    if sample:
        estimate = f"about {duration(scored.seconds_left)} on {scored.workers:,} workers"
        print(f"The other {scored.left:,} images would take {estimate}." if scored.left else "No image is left.")


def search(
    out: Results,
    query: Annotated[str, typer.Argument(help="A word or phrase.")],
    fuzzy: Annotated[bool, typer.Option("--fuzzy", help="Allow a wrong letter, or two in a long word.")] = False,
    regex: Annotated[bool, typer.Option("--regex", help="QUERY is a regular expression.")] = False,
    match_case: Annotated[bool, typer.Option("--match-case", help="Tell case, accents and width apart.")] = False,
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
            matched = " | ".join(" ".join(match.split()) for match in hit["matches"])
            print(f"{escaped(hit['path'])}\t{escaped(matched)}")
        if draw and count <= (limit or _MOST_DRAWN):
            _draw(hit, draw, count)
    note(f"{count:,} images")


def _draw(hit: dict[str, Any], folder: str, number: int) -> None:
    from spotting import ImageError, Word
    from spotting.io import containers, drawing, files, sources
    from spotting_pipelines.scoring import lakes
    from spotting_pipelines.scoring.search import matching_words

    try:
        image = sources.pixels(lakes.locate(hit["path"]))
    except ImageError as error:
        note(f"spot: {hit['path']}: not drawn: {error}")
        return
    name = f"{number:04d}-{containers.file_name(posixpath.basename(hit['path']))[-50:]}.jpg"
    drawing.save(drawing.draw(image, map(Word.from_row, matching_words(hit))), files.join(folder, name))


def convert(
    results: Results,
    out: Annotated[str, typer.Argument(help="The file to write, or a folder for it.")],
    to: Annotated[str, typer.Option(metavar="csv|labelstudio|paddleocr", help="The format.")],
    words: Annotated[bool, typer.Option("--words", help="CSV with a line for each word, not each image.")] = False,
    least_sure: Annotated[
        int | None, typer.Option(metavar="N", help="Only the N most doubtful images, without near repeats.")
    ] = None,
    copy_images: Annotated[bool, typer.Option("--copy-images", help="Save every picture beside the labels.")] = False,
) -> None:
    """Write results for a spreadsheet or a labelling tool. Exits 1 if a picture could not be saved."""
    from spotting_pipelines.scoring.convert import convert

    done = convert(
        results,
        out,
        to,
        by_word=words,
        least_sure_count=least_sure,
        copy_images=copy_images,
        report=lambda path, cause: note(f"spot: {path}: left out: {cause}"),
    )
    print(f"{done.images:,} images with {done.words:,} words are in {escaped(done.file)}.")
    if done.copies:
        print(f"{done.copies:,} of them are saved as pictures in {escaped(done.copy_folder)}.")
    if to == "csv" and (done.words if words else done.images) >= _EXCEL_ROWS:
        note(f"Excel shows only the first {_EXCEL_ROWS:,} lines.")
    raise typer.Exit(1 if done.left_out else 0)
