"""How far scores are from the chance of being right, for short and long words of each kind of picture.

    python benchmarks/calibration.py SHARDS... [--model MODEL] [--fit]

Each SHARDS is one kind, and its validation rows are read. `--fit` takes a glass-fast model with no `calibration`, and
prints the one that suits all kinds best, with the errors that it would leave.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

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


class Judged(NamedTuple):
    scores: np.ndarray
    texts: list[str]
    right: np.ndarray  # how much of each word is


def read(spotter: Spotter, location: str) -> Judged:
    scenes = [Scene.from_row(row) for row in Shards.open(location).validation_rows()]
    in_place = np.mean([" " in label.text or label.polygon is None for one in scenes for label in one.labels]) < 0.1
    results = spotter.read_many(scene.image for scene in scenes)
    judged = (outcomes(scene.labels, result.words, in_place) for scene, result in zip(scenes, results, strict=True))
    words, right = zip(*chain.from_iterable(judged), strict=True)
    return Judged(np.array([word.score for word in words]), [word.text for word in words], np.array(right))


def fitted(kinds: list[Judged]) -> tuple[float, ...]:
    """Logistic regression, in which each kind weighs the same."""
    terms = np.vstack([scores.terms(kind.scores, kind.texts) for kind in kinds])
    right = np.concatenate([kind.right for kind in kinds])
    weights = np.concatenate([np.full(len(kind.texts), 1 / len(kind.texts)) for kind in kinds])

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
for location, (raw, texts, right) in zip(args.shards, kinds, strict=True):
    chances = scores.calibrated(raw, texts, calibration)
    lengths = np.array([scores.as_a_word(1, text)[1] for text in texts])
    parts = {"short": lengths <= LONGEST_SHORT, "long": lengths > LONGEST_SHORT}
    errors = (f"{name} {calibration_error(chances[own], right[own]):.3f} of {own.sum()}" for name, own in parts.items())
    print(f"{Path(location).name}: {', '.join(errors)}")
