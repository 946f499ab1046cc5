"""The one model interface: targets and losses for a batch, words for an image.

An architecture has a NumPy side, which data workers and CPU readers use without importing PyTorch,
and a network, whose stages an engine runs either as PyTorch modules or as exported graphs.
"""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from spotting.errors import SpotError
from spotting.geometry.resampling import Picture
from spotting.models.config import ModelConfig
from spotting.options import Options
from spotting.results import Word

if TYPE_CHECKING:
    from spotting.data.scenes import Scene
    from spotting.models.network import Network

type Batch = dict[str, np.ndarray]


class Engine(Protocol):
    def picture(self, image: bytes | np.ndarray) -> Picture:
        """A file's contents or its pixels, where this engine works on them."""

    def run(self, stage: str, *inputs: Picture) -> list[Any]:
        """Run one stage. Feature maps may be pictures; the rest are arrays.

        The outputs are valid until the same thread runs that stage again.
        """


class Architecture(Protocol):
    def targets(self, scenes: "list[Scene]", rng: np.random.Generator) -> Batch:
        """What the losses need besides the images."""

    def network(self) -> "Network":
        """A network with fresh weights."""

    def longest_text(self, aspect: float) -> int:
        """How many characters can be learned from a box that many times as long as it is high."""

    def predict(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        """The words of an RGB image (height, width, 3), in any order."""


def architecture(config: ModelConfig) -> Architecture:
    match config.architecture:
        case "glass-fast":
            from spotting.models.glass_fast import GlassFast

            return GlassFast(config)
        case "glass-r50":
            from spotting.models.glass_r50 import GlassR50

            return GlassR50(config)
        case "mango-r50" if config.revision > 1:
            from spotting.models.mango_r50 import MangoR50

            return MangoR50(config)
        case "mango-fast" | "mango-r50":
            from spotting.models.mango import Mango

            return Mango(config)
        case "mango-plate":
            from spotting.models.mango.plate import MangoPlate

            return MangoPlate(config)
    known = "glass-fast, glass-r50, mango-fast, mango-r50 and mango-plate"
    raise SpotError(f"unknown architecture {config.architecture!r}; this release has {known}")
