"""spot read, spot score."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from jobs.commands.options import Json, Model
from jobs.terminal import image_progress, note, print_json
from spotting.errors import SpotError

if TYPE_CHECKING:
    from spotting import Result
    from spotting.files import Entry


def read(
    inputs: Annotated[list[str], typer.Argument(metavar="IMAGE|FOLDER...", help="Paths or URLs.")],
    model: Model = "glass-fast",
    as_json: Json = False,
    draw: Annotated[str | None, typer.Option(metavar="DIR", help="Save each image there with its words drawn.")] = None,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="Drop words that score less.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Read images in this process. Exits 1 if an image failed."""
    from pipelines.registry import load_spotter

    entries, skipped = _list(inputs)
    spotter = load_spotter(model, device=device, min_score=min_score)
    began, failed, drawn = time.perf_counter(), 0, set[str]()
    for entry, result in zip(entries, spotter.read_many(entries), strict=True):
        failed += result.error is not None
        if as_json:
            print_json(result.to_row())
        elif result.error:
            note(f"spot: {result.path}: {result.error}")
        elif len(entries) > 1:
            print(f"==> {result.path} <==\n{result.text}\n")
        elif result.text:
            print(result.text)
        if draw and not result.error:
            _draw(entry, result, draw, drawn)
    if len(entries) > 1 or skipped:
        rate = len(entries) / (time.perf_counter() - began)
        note(f"{len(entries):,} images, {failed:,} failed, {skipped:,} other files skipped; {rate:.1f} images a second")
    raise typer.Exit(1 if failed else 0)


def _list(inputs: list[str]) -> "tuple[list[Entry], int]":
    """A missing path stays in the list, to fail by itself and not cost the others."""
    from spotting import files

    entries: list[Entry] = []
    skipped = 0
    for location in inputs:
        found, others = files.list_images(location) if files.exists(location) else ([files.describe(location)], 0)
        entries, skipped = entries + found, skipped + others
    if not entries:
        raise SpotError(f"{', '.join(inputs)}: holds no images")
    return entries, skipped


def _draw(entry: "Entry", result: "Result", folder: str, taken: set[str]) -> None:
    from spotting import drawing, files, images

    name, number = f"{entry.relative}.words.jpg", 1
    while name in taken:
        name = f"{entry.relative}.words-{(number := number + 1)}.jpg"
    taken.add(name)
    drawing.save(drawing.draw(images.decode(images.fetch(entry.path)), result.words), files.join(folder, name))


def score(
    lake: Annotated[str, typer.Argument(help="A folder or prefix of images.")],
    out: Annotated[str, typer.Argument(help="The folder to write Parquet results to.")],
    model: Model = "glass-fast",
) -> None:
    """Read every image under LAKE on Ray. Running it again does only what is missing."""
    from pipelines.score import score

    with image_progress("Scoring") as progress:
        scored = score(lake, out, model, progress=progress)
    print(
        f"{scored.images:,} images have rows in {out}. Read now: {scored.read:,}, with {scored.words:,} words and "
        f"{scored.errors:,} errors. Other files skipped: {scored.skipped_files:,}."
    )
