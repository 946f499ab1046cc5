"""Scores a model on validation rows, and chooses its threshold there."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from spotting.data.scenes import Scene
from spotting.evaluation.metrics import Tally, tally
from spotting.geometry.boxes import upright
from spotting.inference.torch_engine import TorchEngine
from spotting.io import drawing
from spotting.io.tables import Row
from spotting.models.config import ModelConfig
from spotting.models.glass_r50 import GlassR50
from spotting.models.network import Network
from spotting.options import Options
from spotting.results import Word
from spotting.spotter import Spotter

_THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8)
_FEWEST_WORDS_TO_CHOOSE = 300
_PICTURES = 6


@dataclass(frozen=True, slots=True)
class Validation:
    """Counts at `min_score`, and the first images with their words drawn."""

    tally: Tally
    min_score: float
    picture: Image.Image


def validate(network: Network, config: ModelConfig, rows: Iterable[Row]) -> Validation | None:
    """None without rows. With too few words to choose a threshold, the config's stands."""
    tallies = dict.fromkeys(sorted({*_THRESHOLDS, config.min_score}), Tally())
    spotter = Spotter(replace(config, min_score=min(tallies)), "validation", lambda _: TorchEngine(network))
    shown: list[tuple[np.ndarray, list[Word]]] = []
    for row in rows:
        scene = Scene.from_row(row)
        if config.is_one_string:
            whole = upright((0, 0), scene.image.shape[1::-1])
            scene.labels = [replace(label, polygon=whole) for label in scene.labels]
        if config.true_boxes:
            placed = [label.polygon for label in scene.labels if label.polygon is not None and not label.ignore]
            words = GlassR50(config).predict(
                engine := TorchEngine(network), engine.picture(scene.image), Options(), placed
            )
        else:
            words = spotter.read(scene.image).words
        for threshold in tallies:
            tallies[threshold] += tally(scene.labels, [word.to_row() for word in words if word.score >= threshold])
        if len(shown) < _PICTURES:
            shown.append((scene.image, words))
    if not shown:
        return None
    chosen = config.min_score
    if tallies[chosen].truths >= _FEWEST_WORDS_TO_CHOOSE and not config.is_one_string:
        # The curve is flat and noisy at its top, so take the middle of the top.
        hmeans = np.array([counts.scores()["end_to_end"]["hmean"] for counts in tallies.values()])
        top = np.flatnonzero(hmeans >= hmeans.max() - 0.7)
        chosen = list(tallies)[top[len(top) // 2]]
    pictures = [drawing.draw(image, [word for word in words if word.score >= chosen], 640) for image, words in shown]
    return Validation(tallies[chosen], chosen, drawing.contact_sheet(pictures))
