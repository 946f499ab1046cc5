"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from spotting.options import OptionValues

MODEL_HELP = "A shipped name, a model folder, or models:/NAME@ALIAS."
Model = Annotated[str, typer.Option(help=MODEL_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Shards = Annotated[str, typer.Argument(help="A folder of shards.")]
ShardsOut = Annotated[str, typer.Argument(help="The folder to write shards to.")]

MinScore = Annotated[float | None, typer.Option(min=0, max=1, help="Drop words that score less.")]
Size = Annotated[int | None, typer.Option(metavar="PIXELS", help="Search each image with its longer side this long.")]
Characters = Annotated[str | None, typer.Option(help="Read only these characters.")]
Lexicon = Annotated[str | None, typer.Option(metavar="FILE", help="Read only the words of this list.")]
Lines = Annotated[bool, typer.Option("--lines", help="Join each line's words into one.")]


def reading_options(
    min_score: float | None, size: int | None, characters: str | None, lexicon: str | None, lines: bool
) -> "OptionValues":
    words = None
    if lexicon is not None:
        from spotting.data.labels.items import numbered_lines

        words = [line for _, line in numbered_lines(lexicon)]
    return {"min_score": min_score, "size": size, "characters": characters, "lexicon": words, "lines": lines}
