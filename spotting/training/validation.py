"""Scores a model on validation rows, and chooses its threshold there."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.evaluation.metrics import Tally, tally
from spotting.evaluation.text_metrics import Matches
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
from spotting.training.evidence import hmean, matches

_THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8)
_FEWEST_WORDS_TO_CHOOSE = 300
_PICTURES = 6


@dataclass(frozen=True, slots=True)
class Validation:
    """Counts at `min_score`, and the first images with their words drawn."""

    tally: Tally
    matches: Matches
    min_score: float
    picture: Image.Image

    def scores(self) -> dict[str, float]:
        counts = {"val/images": self.tally.images, "val/words": self.matches.truths}
        return {"val/score": hmean(self.matches), **counts, **self.tally.flat_scores("val")}


def validate(network: Network, config: ModelConfig, rows: Iterable[Row], may_choose: bool = True) -> Validation | None:
    """None without rows. With too few words to choose a threshold, or if it may not, the config's stands."""
    may_choose = may_choose and not config.is_one_string
    counts = dict.fromkeys(sorted({*_THRESHOLDS, config.min_score} if may_choose else {config.min_score}), Matches())
    spotter = Spotter(replace(config, min_score=min(counts)), "validation", lambda _: TorchEngine(network))
    read: list[tuple[list[Label], list[Word]]] = []
    shown: list[tuple[np.ndarray, list[Word]]] = []
    for row in rows:
        scene = Scene.from_row(row)
        words = _read(spotter, network, scene)
        for threshold in counts:
            counts[threshold] += matches(scene.labels, _rows(words, threshold), row["source"], config.is_one_string)
        if config.is_one_string:
            whole = upright((0, 0), scene.image.shape[1::-1])
            scene.labels = [replace(label, polygon=whole) for label in scene.labels]
        read.append((scene.labels, words))
        if len(shown) < _PICTURES:
            shown.append((scene.image, words))
    if not shown:
        return None
    chosen = config.min_score
    if counts[chosen].truths >= _FEWEST_WORDS_TO_CHOOSE:
        # The curve is flat and noisy at its top, so take the middle of the top.
        hmeans = np.array(list(map(hmean, counts.values())))
        top = np.flatnonzero(hmeans >= hmeans.max() - 0.7)
        chosen = list(counts)[top[len(top) // 2]]
    placed = sum((tally(labels, _rows(words, chosen)) for labels, words in read), Tally())
    pictures = [drawing.draw(image, [word for word in words if word.score >= chosen], 640) for image, words in shown]
    return Validation(placed, counts[chosen], chosen, drawing.contact_sheet(pictures))


def _read(spotter: Spotter, network: Network, scene: Scene) -> list[Word]:
    if not spotter.config.true_boxes:
        return list(spotter.read(scene.image).words)
    placed = [label.polygon for label in scene.labels if label.polygon is not None and not label.ignore]
    return GlassR50(spotter.config).predict(
        engine := TorchEngine(network), engine.picture(scene.image), Options(), placed
    )


def _rows(words: list[Word], threshold: float) -> list[Row]:
    return [word.to_row() for word in words if word.score >= threshold]
