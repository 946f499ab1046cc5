"""What a model is, besides its weights."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from spotting.errors import SpotError
from spotting.models.settings import optional
from spotting.text import scripts, shapes

_NAMED_CHARSETS = {"<alphabets>": shapes.alphabets_charset, "<cjk>": scripts.cjk_charset}


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelConfig:
    architecture: str = "glass-fast"
    charset: str = scripts.PRINTABLE_ASCII
    """Its order fixes the class numbers. `<alphabets>` stands for the shipped glass-fast's."""
    cjk_charset: str = optional("")
    """That of glass-fast's second reader, if it has one. `<cjk>` stands for the shipped one's."""
    width: float = 1.0
    """Scales every layer's channels."""
    min_score: float = 0.5
    """Words that score less are dropped."""
    calibration: tuple[float, ...] = optional(())
    """Weights that turn glass-fast's raw scores into chances. See `spotting.models.scores`."""
    max_pixels: int = 2_200_000
    """The coarse view of a larger image is about this size."""
    coarse_scale: float = optional(0.9)
    """Of that view, for an image of a megapixel or more. A detector that knows small text needs less."""
    narrow_aspect: float = optional(0.0)
    """glass-fast reads words up to this many times as long as high at half the width, if it has learned to."""
    max_length: int = optional(25)
    """The longest text of every architecture but glass-fast, which has no limit. MANGO's L."""
    grid: int = optional(60)
    """MANGO's S."""
    features: Literal["fused", "concatenated", "global", "local"] = optional("fused")
    angle_loss: Literal["sine-squared", "l1"] = optional("sine-squared")
    """These two are glass-r50's ablations."""
    true_boxes: bool = optional(False)
    """Whether glass-r50's recogniser learns from true boxes and not from proposals, and is validated on them."""
    crop_side: int = optional(128)
    """Of glass-r50's local crops. Its global and local features are 1/16 of that high, and 1/4 of it long."""
    revision: Literal[1, 2] = field(default=2, metadata={"unstated": True})
    """The layers of glass-r50 and mango-r50: 1 is those of release 0.3.0. It is no part of a run's name."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "calibration", tuple(self.calibration))
        for name in ("charset", "cjk_charset"):
            if named := _NAMED_CHARSETS.get(getattr(self, name)):
                object.__setattr__(self, name, named())
        if self.cjk_charset and (self.architecture != "glass-fast" or scripts.CJK_MARK not in self.charset):
            raise SpotError('a cjk_charset needs glass-fast, with charset = "<alphabets>"')
        if not self.charset or len(set(self.charset)) < len(self.charset):
            raise SpotError("a model's charset must hold characters, each once")
        if min(self.width, self.max_pixels, self.coarse_scale, self.max_length, self.grid) <= 0:
            raise SpotError("a model's width, max_pixels, coarse_scale, max_length and grid must be over 0")
        if self.crop_side % 16 or self.crop_side < 32:
            raise SpotError("a model's crop_side must be a multiple of 16, from 32")
        switches = (self.features, self.angle_loss, self.true_boxes, self.crop_side)
        if switches != ("fused", "sine-squared", False, 128) and self.architecture != "glass-r50":
            raise SpotError(
                f"features, angle_loss, true_boxes and crop_side are glass-r50's, not {self.architecture}'s"
            )

    @property
    def is_full_size(self) -> bool:
        return self.architecture in ("glass-r50", "mango-r50")

    def with_revision_of(self, stored: dict[str, Any]) -> "ModelConfig":
        """A full-size model or run that was stored without a revision has the first."""
        return replace(self, revision=stored.get("revision", 1)) if self.is_full_size else self

    @property
    def readable(self) -> frozenset[str]:
        """Every character that its words may hold."""
        return shapes.readable(self.charset) | shapes.readable(self.cjk_charset)

    def charset_of(self, part: str) -> str:
        return self.cjk_charset if part == "cjk_reader" else self.charset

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
