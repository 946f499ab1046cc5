"""spot prepare, spot synth, spot inspect, spot pack."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from spotting_jobs.commands.options import Json, Model, Shards, ShardsOut
from spotting_jobs.terminal import image_progress, note, print_json, print_table

if TYPE_CHECKING:
    from spotting.training.survey import Survey

_ROWS_SHOWN = 10


def prepare(
    format: Annotated[str, typer.Argument(help="synthtext, textocr, ccpd, icdar, paddle, ...; see docs/data.md.")],
    source: Annotated[str, typer.Argument(help="The dataset: a folder, or a zip or tar archive.")],
    out: ShardsOut,
    labels: Annotated[str | None, typer.Option(help="The labels, where they are not under SOURCE.")] = None,
    split: Annotated[str | None, typer.Option(help="train, val or test, for the whole source.")] = None,
) -> None:
    """Turn a labelled dataset into shards. Running it again resumes."""
    from spotting_pipelines.datasets.prepare import prepare

    with image_progress("Preparing") as progress:
        manifest = prepare(format, source, out, labels=labels, split=split, progress=progress)
    _print_manifest(out, manifest)
    print(*_survey(out, "glass-fast").findings())


def _survey(shards: str, model: str) -> "Survey":
    from spotting import Spotter
    from spotting.data.shards import Shards
    from spotting.training.survey import Survey

    return Survey.of(Shards.open(shards), Spotter.load(model))


def synth(
    out: ShardsOut,
    images: Annotated[int, typer.Option(min=1, help="How many scenes to render.")],
    fonts: Annotated[list[str] | None, typer.Option(help="A folder of fonts; may be repeated.")] = None,
    backgrounds: Annotated[list[str] | None, typer.Option(help="A folder of photographs without text.")] = None,
    words: Annotated[list[str] | None, typer.Option(help="A word list.")] = None,
    width: int = 640,
    height: int = 480,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "train",
) -> None:
    """Render labelled scenes to shards."""
    from spotting.synth.assets import Assets
    from spotting_pipelines.datasets.synth import synth

    assets = Assets(tuple(fonts or ()), tuple(backgrounds or ()), tuple(words or ()))
    with image_progress("Rendering") as progress:
        manifest = synth(out, images, assets=assets, size=(width, height), seed=seed, split=split, progress=progress)
    _print_manifest(out, manifest)


def _print_manifest(out: str, manifest: dict[str, Any]) -> None:
    splits = ", ".join(f"{count:,} {name}" for name, count in manifest["splits"].items())
    print(f"{manifest['images']:,} images ({splits}) with {manifest['words']:,} words are in {out}.")
    if manifest["rejected_images"] or manifest["rejected_labels"]:
        rejected = f"{manifest['rejected_images']:,} images and {manifest['rejected_labels']:,} labels"
        print(f"Rejected: {rejected}. `spot inspect` gives the reasons.")


def inspect(
    shards: Shards,
    picture: Annotated[str | None, typer.Option(help="Where to save the samples; default: the work folder.")] = None,
    model: Model = "glass-fast",
    samples: Annotated[int, typer.Option(min=1, max=60)] = 9,
    as_json: Json = False,
) -> None:
    """Count what shards hold, and draw samples with their labels."""
    from spotting.data.shards import Shards
    from spotting.io import drawing, files
    from spotting_pipelines.datasets.inspect import sample_picture, summarise
    from spotting_pipelines.tracking.registry import find_model

    opened = Shards.open(shards)
    summary = summarise(opened, "".join(find_model(model).config.readable))
    survey = _survey(shards, model)
    picture = picture or str(files.home() / "pictures" / f"shards-{opened.identity}.jpg")
    drawing.save(sample_picture(opened, samples), picture)
    if as_json:
        print_json(summary | {"labels": asdict(survey), "picture": picture})
        return
    print_table(summary["splits"])
    print(*survey.findings())
    titles = {
        "words": "Words, in pixels, degrees and characters",
        "outside_charset": f"Characters that {model} lacks",
        "in_several_splits": "Images in several splits",
        "rejects": "Rejects",
    }
    for name, title in titles.items():
        rows = summary[name]
        if not rows:
            print(f"\n{title}: none")
            continue
        extent = f" the first {_ROWS_SHOWN} of {len(rows):,}" if len(rows) > _ROWS_SHOWN else ""
        print(f"\n{title}:{extent}")
        print_table(rows[:_ROWS_SHOWN])
    print(f"\nSamples: {picture}")


def pack(
    kind: Annotated[Literal["fonts", "backgrounds"], typer.Argument()],
    source: Annotated[str, typer.Argument(help="A folder of fonts or photographs.")],
    out: Annotated[str, typer.Argument(help="The folder to write the copies to.")],
) -> None:
    """Make small copies of the renderer's fonts or backgrounds."""
    from spotting.synth.pack import pack_backgrounds, pack_fonts

    note(f"Packing {source}")
    kept, unusable = (pack_fonts if kind == "fonts" else pack_backgrounds)(source, out)
    print(f"{kept:,} {kind} are in {out}; {unusable:,} could not be used.")
