"""Writes smaller copies of shards, so that a training step does not wait for their images to be decoded.

python benchmarks/shipped/reduced_shards.py SHARDS OUT

Each image is reduced until its usual word is 26 pixels high, and cut to its labels' surroundings. Labels of whole
lines are cut into words where the shipped model agrees.
"""

import sys

import numpy as np
import pyarrow as pa

from spotting import Spotter
from spotting.data.scenes import Scene, shard_row
from spotting.data.shards import Shards
from spotting.geometry import outlines
from spotting.geometry.boxes import scaling, translation
from spotting.geometry.resampling import resized
from spotting.io import files, images, tables
from spotting.training.alignment import aligned

HEIGHT, REACH = 26, 80


def reduced(scene: Scene) -> Scene:
    regions = scene.outlines()
    scale = min(1.0, HEIGHT / np.median(outlines.sizes(regions)[1]))
    image = resized(scene.image, *(round(side * scale) for side in scene.image.shape[1::-1]))
    left, top = np.maximum(regions.min((0, 1, 2)) * scale - REACH, 0).astype(int)
    right, bottom = (regions.max((0, 1, 2)) * scale + REACH).astype(int)
    matrix = translation(-left, -top) @ scaling(*np.divide(image.shape[1::-1], scene.image.shape[1::-1]))
    return Scene(image[top:bottom, left:right].copy(), [label.mapped(matrix) for label in scene.labels])


source, out = sys.argv[1:]
spotter, rows = Spotter.load(min_score=0.2), []
for row in Shards.open(source).split("train").rows():
    scene = reduced(Scene.from_row(row))
    if any(" " in label.text for label in scene.labels):
        scene.labels = aligned(scene.labels, spotter.read(scene.image).words)
    encoded = images.encode(scene.image, quality=72)
    rows.append(shard_row(row["id"], row["source"], "train", encoded, scene.labels, scene.image.shape[1::-1]))
tables.write_table(files.join(out, "train.parquet"), pa.Table.from_pylist(rows, tables.SHARD_SCHEMA), rows_per_group=4)
