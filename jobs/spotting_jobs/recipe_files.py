"""Recipes from TOML, with `--set` changes applied."""

import posixpath
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic

from spotting.errors import SpotError
from spotting.io import files
from spotting.training.recipe import Recipe

_SHIPPED = Path(__file__).with_name("recipes")


class _Checked(pydantic.BaseModel, extra="forbid"):
    recipe: Recipe


def load_recipe(name: str, changes: Sequence[str] = (), is_fine_tuning: bool = False) -> Recipe:
    """A shipped name or a file. Each change is `key=value` or `table.key=value`, with the value in TOML.

    For fine-tuning, the settings in the table `fine_tuning` take the place of the others.
    """
    shipped = {path.stem: str(path) for path in sorted(_SHIPPED.glob("*.toml"))}
    location = shipped.get(name, name)
    if not files.exists(location):
        raise SpotError(f"{name}: not a recipe file, nor a shipped recipe ({', '.join(shipped)})")
    try:
        settings = tomllib.loads(files.read_bytes(location).decode("utf-8-sig"))
    except ValueError as error:
        raise SpotError(f"{location}: not TOML in UTF-8 ({error})") from error
    settings.setdefault("name", posixpath.splitext(posixpath.basename(location))[0])
    if not isinstance(for_fine_tuning := settings.pop("fine_tuning", {}), dict):
        raise SpotError(f"recipe {name}: fine_tuning must be a table of settings")
    settings |= for_fine_tuning if is_fine_tuning else {}
    for change in changes:
        _apply(settings, change)
    try:
        return _Checked.model_validate({"recipe": settings}).recipe
    except pydantic.ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'][1:]))}: "
            f"{'no such setting' if fault['type'] == 'unexpected_keyword_argument' else fault['msg']}"
            for fault in error.errors()
        )
        raise SpotError(f"recipe {name}: {'; '.join(faults)}") from error


def _apply(settings: dict[str, Any], change: str) -> None:
    path, equals, text = change.partition("=")
    table, _, key = path.strip().rpartition(".")
    target = settings.setdefault(table, {}) if table else settings
    if not equals or not isinstance(target, dict):
        raise SpotError(f"--set {change}: expected KEY=VALUE or TABLE.KEY=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    target[key] = [value] if table == "assets" and isinstance(value, str) else value
