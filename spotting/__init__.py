"""Find and read the words in photographs.

from spotting import Spotter
for word in Spotter.load().read("street.jpg").words:
    print(word.text, word.score, word.polygon)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spotting.errors import ImageError, SpotError

if TYPE_CHECKING:
    from spotting.geometry.boxes import RotatedBox
    from spotting.io.tables import RESULT_SCHEMA, SHARD_SCHEMA
    from spotting.results import Region, Result, Word
    from spotting.spotter import Spotter

__all__ = [
    "RESULT_SCHEMA",
    "SHARD_SCHEMA",
    "ImageError",
    "Region",
    "Result",
    "RotatedBox",
    "SpotError",
    "Spotter",
    "Word",
]

# Imported on first use, so that `spot --help` does not wait for NumPy and OpenCV.
_HOMES = {
    "RESULT_SCHEMA": "io.tables",
    "SHARD_SCHEMA": "io.tables",
    "Region": "results",
    "Result": "results",
    "RotatedBox": "geometry.boxes",
    "Spotter": "spotter",
    "Word": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spotting' has no attribute {name!r}")
    return getattr(import_module(f"spotting.{_HOMES[name]}"), name)
