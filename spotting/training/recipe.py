"""Everything that decides what a run learns."""

import re
from dataclasses import dataclass, field
from typing import Literal

from spotting.errors import SpotError
from spotting.models.config import ModelConfig
from spotting.models.settings import optional
from spotting.synth.assets import Assets


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """The settings are explained in docs/training.md."""

    name: str
    model: ModelConfig = field(default_factory=ModelConfig)
    seed: int = 0
    pretrained: str = optional("")
    borrowed: tuple[str, ...] = optional(())
    learns: Literal["all", "detector", "reader", "cjk_reader"] = optional("all")
    frozen: tuple[str, ...] = optional(())
    specialist: bool = optional(False)
    literal_labels: bool = optional(False)

    steps: int = 0
    minutes: float = 0.0

    images_per_step: int = 8
    words_per_step: int = 96
    image_size: int = 256
    views: Literal["crops", "glass", "mango"] = optional("crops")
    rendered_share: float = 0.5
    data_weights: tuple[float, ...] = ()
    turned_share: float = 0.35
    extra_text_share: float = 0.4
    assets: Assets = field(default_factory=Assets)
    replay: int = 1
    labels: Literal["characters", "words", "rectangles", "text"] = optional("characters")
    mosaic: bool = optional(False)

    optimizer: Literal["muon", "sgd"] = optional("muon")
    learning_rate: float = 2e-3
    class_rate: float = optional(1.0)
    weight_decay: float = 0.05
    warmup_share: float = 0.02
    decay_share: float = 0.7
    drops: tuple[float, ...] = optional(())
    drop_factor: float = optional(0.1)
    ema: float = 0.999
    precision: Literal["auto", "bf16", "fp32"] = "auto"

    checkpoint_minutes: float = 3.0
    validations: int = 5
    validation_images: int = 200
    export: bool = True

    def __post_init__(self) -> None:
        shares = ("rendered_share", "turned_share", "extra_text_share", "warmup_share", "decay_share", "ema")
        positive = ["images_per_step", "words_per_step", "image_size", "replay", "validations"]
        positive += ["learning_rate", "class_rate"]
        faults = [
            *(f"{name} must be from 0 to 1" for name in shares if not 0 <= getattr(self, name) <= 1),
            *(f"{name} must be over 0" for name in positive if not getattr(self, name) > 0),
            *(f"{name} must not be negative" for name in ("steps", "minutes", "seed") if getattr(self, name) < 0),
        ]
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            faults.append("name must be of letters, digits, '.', '_' and '-'")
        if not (self.steps or self.minutes):
            faults.append("set a budget in steps or minutes")
        if self.image_size % 64 or self.image_size < 128:
            faults.append("image_size must be a multiple of 64, from 128")
        if any(weight <= 0 for weight in self.data_weights):
            faults.append("data_weights must be over 0")
        if self.mosaic and "detector" not in self.frozen:
            faults.append('a mosaic leaves words unlabelled, so it needs frozen = ["detector"]')
        if self.learns != "all" and self.model.architecture != "glass-fast":
            faults.append("only glass-fast learns one part at a time")
        if self.learns == "cjk_reader" and not self.model.cjk_charset:
            faults.append('learns = "cjk_reader" needs model.cjk_charset')
        if any("=" not in entry for entry in self.borrowed):
            faults.append("each of borrowed must be PART=MODEL")
        if self.labels == "text" and not self.model.is_one_string:
            faults.append("only mango-plate learns from text alone")
        if faults:
            raise SpotError(f"recipe {self.name}: {'; '.join(faults)}")

    def progress(self, step: int, seconds: float, set_aside: float = 0) -> float:
        """The share of the budget that is spent, by whichever of steps and minutes runs out first.

        Steps have taken `seconds`, and other work takes `set_aside` seconds of the minutes.
        """
        by_steps = step / self.steps if self.steps else 0.0
        by_minutes = seconds / max(60 * self.minutes - set_aside, 1e-9) if self.minutes else 0.0
        return min(1.0, max(by_steps, by_minutes))

    def learning_rate_at(self, progress: float) -> float:
        """A linear rise, a plateau and a linear fall, with a step down at each of the `drops`."""
        rise, fall = progress / max(self.warmup_share, 1e-9), (1 - progress) / max(self.decay_share, 1e-9)
        dropped = self.drop_factor ** sum(progress >= drop for drop in self.drops)
        return self.learning_rate * dropped * min(1.0, rise + 0.02, fall + 0.005)
