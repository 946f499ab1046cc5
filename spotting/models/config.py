"""What a model is, besides its weights."""

import math
from dataclasses import dataclass

PRINTABLE_ASCII = "".join(map(chr, range(32, 127)))


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelConfig:
    architecture: str = "glass-fast"
    charset: str = PRINTABLE_ASCII
    """Its order fixes the class numbers."""
    width: float = 1.0
    """Scales every layer's channels."""
    min_score: float = 0.5
    """Words that score less are dropped."""
    max_pixels: int = 2_200_000
    """Larger images are searched at about this size. Words are always cut from the full-size image."""

    def channels(self, full: int) -> int:
        return max(8, round(full * self.width / 8) * 8)

    def search_scale(self, width: int, height: int) -> float:
        """How much to resize an image to look for words. A long strip counts as no longer than twice its breadth."""
        short, long = sorted((width, height))
        if long < 400:
            return min(2.0, 400 / long)
        return min(1.0, math.sqrt(self.max_pixels / (short * min(long, 2 * short))))
