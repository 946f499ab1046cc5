"""spot read."""

import gc
import time
from typing import TYPE_CHECKING, Annotated

import typer

from spotting.errors import SpotError
from spotting_jobs.commands.options import Characters, Json, Lexicon, Lines, MinScore, Model, Size, reading_options
from spotting_jobs.terminal import note, print_json

if TYPE_CHECKING:
    from PIL import Image

    from spotting.io.files import Entry


def read(
    inputs: Annotated[list[str], typer.Argument(metavar="IMAGE|FOLDER...", help="Paths or URLs.")],
    model: Model = "glass-fast",
    as_json: Json = False,
    draw: Annotated[str | None, typer.Option(metavar="DIR", help="Save each image there with its words drawn.")] = None,
    attention: Annotated[bool, typer.Option("--attention", help="Draw MANGO's character attention too.")] = False,
    min_score: MinScore = None,
    size: Size = None,
    characters: Characters = None,
    lexicon: Lexicon = None,
    lines: Lines = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Read images in this process. Exits 1 if an image failed."""
    from spotting import Spotter

    entries, skipped = _list(inputs)
    spotter = Spotter.load(model, device=device, **reading_options(min_score, size, characters, lexicon, lines))
    if attention and not (draw and spotter.config.architecture.startswith("mango")):
        raise SpotError("--attention goes with --draw and a MANGO model")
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
            _save(result.draw(entry, attention=attention), entry, draw, drawn)
    if len(entries) > 1 or skipped:
        rate = len(entries) / (time.perf_counter() - began)
        note(f"{len(entries):,} images, {failed:,} failed, {skipped:,} other files skipped; {rate:.1f} images a second")
    gc.freeze()  # so that the exit need not sweep every module
    raise typer.Exit(1 if failed else 0)


def _list(inputs: list[str]) -> "tuple[list[Entry], int]":
    """A missing path stays in the list, to fail by itself and not cost the others."""
    from spotting.io import files

    entries: list[Entry] = []
    skipped = 0
    for location in inputs:
        found, others = files.list_images(location) if files.exists(location) else ([files.describe(location)], 0)
        entries, skipped = entries + found, skipped + others
    if not entries:
        raise SpotError(f"{', '.join(inputs)}: holds no images")
    return entries, skipped


def _save(picture: "Image.Image", entry: "Entry", folder: str, taken: set[str]) -> None:
    from spotting.io import drawing, files

    name, number = f"{entry.relative}.words.jpg", 1
    while name in taken:
        name = f"{entry.relative}.words-{(number := number + 1)}.jpg"
    taken.add(name)
    drawing.save(picture, files.join(folder, name))
