"""Options that several commands share."""

from typing import Annotated

import typer

MODEL_HELP = "A shipped name, a model folder, or models:/NAME@ALIAS."
Model = Annotated[str, typer.Option(help=MODEL_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Shards = Annotated[str, typer.Argument(help="A folder of shards.")]
ShardsOut = Annotated[str, typer.Argument(help="The folder to write shards to.")]
