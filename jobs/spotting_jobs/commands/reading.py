"""spot read."""

import gc
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Unpack

import typer

from spotting.errors import SpotError
from spotting.options import OptionValues
from spotting_jobs.commands.options import Json, Model, with_reading_options
from spotting_jobs.terminal import escaped, note, print_json

if TYPE_CHECKING:
    from PIL import Image

    from spotting.io.containers import ImageRef
    from spotting.io.files import Entry


@with_reading_options
def read(
    inputs: Annotated[
        list[str], typer.Argument(metavar="IMAGE|FOLDER...", help="Paths or URLs of images, PDFs, archives or folders.")
    ],
    model: Model = "glass-fast",
    as_json: Json = False,
    draw: Annotated[str | None, typer.Option(metavar="DIR", help="Save each image there with its words drawn.")] = None,
    attention: Annotated[bool, typer.Option("--attention", help="Draw MANGO's character attention too.")] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    **options: Unpack[OptionValues],
) -> None:
    """Read images in this process. Exits 1 if an image failed."""
    from spotting import Spotter

    listing = _Listing(inputs, is_fixed=bool(draw))
    spotter = Spotter.load(model, device=device, **options)
    if attention and not (draw and spotter.config.architecture.startswith("mango")):
        raise SpotError("--attention goes with --draw and a MANGO model")
    began, count, failed, drawn = time.perf_counter(), 0, 0, set[str]()
    waiting: deque[ImageRef] = deque()

    def taken() -> "Iterator[ImageRef]":
        for ref in listing:
            # A tar's member is kept for drawing, since to find it again would stream the tar again.
            waiting.append(ref if draw else ref._replace(content=None))
            yield ref

    for result in spotter.read_many(taken()):
        ref, count, failed = waiting.popleft(), count + 1, failed + (result.error is not None)
        if as_json:
            print_json(result.to_row())
        elif result.error:
            note(f"spot: {result.path}: {result.error}")
        elif listing.has_several:
            print(f"==> {escaped(result.path or '')} <==\n{result.text}\n")
        elif result.text:
            print(result.text)
        if draw and not result.error:
            _save(result.draw(ref, attention=attention), ref, draw, drawn)
    if not count:
        raise SpotError(f"{', '.join(inputs)}: holds no images, only {listing.skipped}")
    if count > 1 or listing.skipped.count:
        rate, skipped = count / (time.perf_counter() - began), listing.skipped.count
        note(f"{count:,} images, {failed:,} failed, {skipped:,} other files skipped; {rate:.1f} images a second")
    gc.freeze()  # so that the exit need not sweep every module
    raise typer.Exit(1 if failed else 0)


class _Listing:
    """Every image of the inputs. A missing path stays in it, to fail by itself and not cost the others."""

    def __init__(self, inputs: list[str], is_fixed: bool) -> None:
        """It is streamed, unless it `is_fixed` now, before anything is saved among the inputs."""
        from spotting.io import files

        self.skipped, self.has_several = files.Skipped(), False
        self._named = list(self._files(inputs)) if is_fixed else self._files(inputs)

    def _files(self, inputs: list[str]) -> "Iterator[Entry | str]":
        from spotting.io import containers, files

        for location in inputs:
            if not files.exists(location):
                yield location
                continue
            for entry in files.walk(location):
                if entry.path == location or containers.holds_images(entry.path):
                    yield entry
                else:
                    self.skipped.add(entry.path)

    def __iter__(self) -> "Iterator[ImageRef]":
        from spotting.io import sources

        refs = (ref for named in self._named for ref in sources.images_at(named, self.skipped.add))
        first = deque(islice(refs, 2))
        self.has_several = len(first) > 1
        while first:
            yield first.popleft()
        yield from refs


def _save(picture: "Image.Image", ref: "ImageRef", folder: str, taken: set[str]) -> None:
    from spotting.io import containers, drawing, files

    stem = containers.file_name(ref.relative)
    name, number = f"{stem}.words.jpg", 1
    while name in taken:
        name = f"{stem}.words-{(number := number + 1)}.jpg"
    taken.add(name)
    drawing.save(picture, files.join(folder, name))
