"""Labelled words, and a reader for each label format."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spotting.geometry.boxes import RotatedBox, transform

_SMALLEST_LEGIBLE = 7  # pixels high


@dataclass(frozen=True, slots=True, eq=False)
class Label:
    """One true word. `ignore` marks text that is neither learned nor scored."""

    text: str
    polygon: np.ndarray | None  # (points, 2); None for a label that is text alone
    ignore: bool = False
    chars: np.ndarray | None = None  # (characters, 4, 2)
    caseless: bool = False  # typed in capitals whatever the print; worked out for training, and not stored

    def mapped(self, matrix: np.ndarray) -> "Label":
        polygon, chars = (None if part is None else transform(part, matrix) for part in (self.polygon, self.chars))
        return replace(self, polygon=polygon, chars=chars)

    def can_be_read(self, length: float, height: float) -> bool:
        """Several letters in a box taller than it is long are stacked, or labelled from the wrong corner."""
        is_stacked = len(self.text) > 2 and height > 1.5 * length
        return bool(self.text) and height >= _SMALLEST_LEGIBLE and not is_stacked

    def to_row(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "ignore": self.ignore,
            "box": None if self.polygon is None else RotatedBox.around(self.polygon)._asdict(),
            "polygon": None if self.polygon is None else self.polygon.tolist(),
            "chars": None if self.chars is None else self.chars.tolist(),
        }

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Label":
        polygon, chars = (np.array(row[name], np.float64) if row[name] else None for name in ("polygon", "chars"))
        if polygon is None and row["box"]:
            polygon = RotatedBox(**row["box"]).corners()
        return cls(row["text"], polygon, row["ignore"], chars)
