"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from spotting.options import DECLARATIONS, Declaration, OptionValues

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


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command that ends in `**options: Unpack[OptionValues]` a flag for each reading option."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        for name, kind, _ in DECLARATIONS:
            if kind is list and arguments.get(name) is not None:
                arguments[name] = _lines_of(arguments[name])
        command(**arguments)

    own = [one for one in inspect.signature(command).parameters.values() if one.kind is not one.VAR_KEYWORD]
    parameters = [*own, *map(_flag, DECLARATIONS)]
    # Typer reads both.
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(option: Declaration) -> inspect.Parameter:
    """A list is given as a file."""
    is_file = option.kind is list
    flag = typer.Option(f"--{option.name.replace('_', '-')}", help=option.help, metavar="FILE" if is_file else None)
    kind: Any = str if is_file else option.kind
    annotation = Annotated[kind | None, flag]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _lines_of(location: str) -> list[str]:
    from spotting.data.labels.items import numbered_lines

    return [line for _, line in numbered_lines(location)]


def reading_options(
    min_score: float | None, size: int | None, characters: str | None, lexicon: str | None, lines: bool
) -> OptionValues:
    words = None if lexicon is None else _lines_of(lexicon)
    return {"min_score": min_score, "size": size, "characters": characters, "lexicon": words, "lines": lines}
