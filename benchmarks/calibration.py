"""How far scores are from the chance of being right, for short and long words of each kind of picture.

    python benchmarks/calibration.py SHARDS... [--model MODEL] [--fit]

Each SHARDS is one kind, and its validation rows are read. `--fit` takes a glass-fast model with no `calibration`, and
prints the one that suits all kinds best, with the errors that it would leave.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from spotting import Spotter, Word
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.evaluation.metrics import tally
from spotting.evaluation.text_metrics import tokens
from spotting.models import scores

LONGEST_SHORT, BINS = 4, 5


def outcomes(labels: list[Label], words: list[Word], in_place: bool) -> Iterator[tuple[Word, float]]:
    """Each word that counts, and how much of it is right. Labels of lines can judge only the text."""
    left = Counter(token for label in labels for token in tokens(label.text))
    for word in sorted(words, key=lambda word: -word.score):
        if in_place and (counts := tally(labels, [word.to_row()])).predictions:
            yield word, counts.read
        elif not in_place and (own := Counter(tokens(word.text))):
            yield word, (own & left).total() / own.total()
            left -= own


def read(spotter: Spotter, location: str) -> np.ndarray:
    """(3, words): score, length, and how much is right."""
    scenes = [Scene.from_row(row) for row in Shards.open(location).validation_rows()]
    in_place = np.mean([" " in label.text or label.polygon is None for one in scenes for label in one.labels]) < 0.1
    results = spotter.read_many(scene.image for scene in scenes)
    judged = (outcomes(scene.labels, result.words, in_place) for scene, result in zip(scenes, results, strict=True))
    return np.array([(word.score, scores.as_a_word(1, word.text)[1], right) for one in judged for word, right in one]).T


def fitted(kinds: list[np.ndarray]) -> tuple[float, ...]:
    """Logistic regression, in which each kind weighs the same."""
    raw, lengths, right = np.hstack(kinds)
    terms = scores.terms(raw, lengths)
    weights = np.concatenate([np.full(kind.shape[1], 1 / kind.shape[1]) for kind in kinds])

    def loss(factors: np.ndarray) -> float:
        logits = terms @ factors
        return weights @ (np.logaddexp(0, logits) - right * logits)

    return tuple(minimize(loss, np.zeros(terms.shape[1])).x.round(3).tolist())


def calibration_error(chances: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(chances * BINS, BINS - 1).astype(int)
    return np.abs(np.bincount(bins, chances - right)).sum() / max(len(chances), 1)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards", nargs="+")
parser.add_argument("--model", default="glass-fast")
parser.add_argument("--fit", action="store_true")
args = parser.parse_args()
spotter = Spotter.load(args.model, min_score=0.05)
kinds = [read(spotter, location) for location in args.shards]
if calibration := fitted(kinds) if args.fit else ():
    print(f'"calibration": {list(calibration)}')
for location, (raw, lengths, right) in zip(args.shards, kinds, strict=True):
    chances = scores.calibrated(raw, lengths, calibration)
    parts = {"short": lengths <= LONGEST_SHORT, "long": lengths > LONGEST_SHORT}
    errors = (f"{name} {calibration_error(chances[own], right[own]):.3f} of {own.sum()}" for name, own in parts.items())
    print(f"{Path(location).name}: {', '.join(errors)}")
