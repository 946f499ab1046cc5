"""Settings that are left out of digests and files while they have their default.

So a run keeps its default name, and a model its identity, in a release that adds a setting.
"""

from dataclasses import field, fields, is_dataclass
from typing import Any


def optional(default: Any) -> Any:
    return field(default=default, metadata={"optional": True})


def stated(settings: Any) -> dict[str, Any]:
    """A dataclass as nested dictionaries, without the optional settings that have their default."""
    values = ((one, getattr(settings, one.name)) for one in fields(settings))
    return {
        one.name: stated(value) if is_dataclass(value) else value
        for one, value in values
        if not one.metadata.get("unstated") and not (one.metadata.get("optional") and value == one.default)
    }
