"""What a model is, besides its weights."""

import math
from dataclasses import dataclass
from typing import Literal

from spotting.errors import SpotError
from spotting.models.settings import optional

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
    max_length: int = optional(25)
    """The longest text of every architecture but glass-fast, which has no limit. MANGO's L."""
    grid: int = optional(60)
    """MANGO's S."""
    features: Literal["fused", "concatenated", "global", "local"] = optional("fused")
    angle_loss: Literal["sine-squared", "l1"] = optional("sine-squared")
    """These two are glass-r50's ablations."""
    true_boxes: bool = optional(False)
    """Whether glass-r50's recogniser learns from true boxes and not from proposals, and is validated on them."""

    def __post_init__(self) -> None:
        if not self.charset or len(set(self.charset)) < len(self.charset):
            raise SpotError("a model's charset must hold characters, each once")
        if min(self.width, self.max_pixels, self.max_length, self.grid) <= 0:
            raise SpotError("a model's width, max_pixels, max_length and grid must be over 0")
        is_ablated = (self.features, self.angle_loss, self.true_boxes) != ("fused", "sine-squared", False)
        if is_ablated and self.architecture != "glass-r50":
            raise SpotError(f"features, angle_loss and true_boxes are glass-r50's, not {self.architecture}'s")

    @property
    def is_one_string(self) -> bool:
        """Whether it reads one string from a whole image."""
        return self.architecture == "mango-plate"

    def channels(self, full: int) -> int:
        return max(8, round(full * self.width / 8) * 8)

    def search_scale(self, width: int, height: int) -> float:
        """How much to resize an image to look for words. A long strip counts as no longer than twice its breadth."""
        short, long = sorted((width, height))
        if long < 400:
            return min(2.0, 400 / long)
        return min(1.0, math.sqrt(self.max_pixels / (short * min(long, 2 * short))))
