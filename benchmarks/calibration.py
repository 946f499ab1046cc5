"""Plots how often a word is right against its score, on the rows that training validates on.

python benchmarks/calibration.py SHARDS PICTURE
"""

import argparse
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from spotting import Spotter
from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.evaluation.metrics import Tally, tally

EDGES = (0.0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1.001)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("picture")
    parser.add_argument("--model", default="glass-fast")
    args = parser.parse_args()
    scenes = [Scene.from_row(row) for row in Shards.open(args.shards).validation_rows()]
    results = list(Spotter.load(args.model, min_score=0).read_many(scene.image for scene in scenes))

    axes = Figure(figsize=(5, 3.6), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for low, high in pairwise(EDGES):
        bands = [[word.to_row() for word in result.words if low <= word.score < high] for result in results]
        counts = sum((tally(scene.labels, band) for scene, band in zip(scenes, bands, strict=True)), Tally())
        share = counts.read / counts.predictions if counts.predictions else np.nan
        print(f"{low:.1f} to {high:.1f}: {share:.0%} of {counts.predictions} words are right")
        axes.bar_label(axes.bar(low, share, high - low - 0.005, align="edge", color="C0"), [counts.predictions])
    axes.set(xlabel="Score", ylabel="Share of words that are right", title="Accuracy by score, with word counts")
    axes.figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
