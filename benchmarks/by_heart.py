"""Whether a full-size model, from ImageNet weights, learns 20 ICDAR 2015 training images by heart. It needs a GPU.

    python benchmarks/by_heart.py glass-r50|mango-r50 IMAGES LABELS [--steps N] [--set KEY=VALUE...]

It prints the end-to-end H-mean on those same images as it goes, with the images a second and the peak GPU memory.
"""

import argparse
import tempfile
from itertools import islice

import numpy as np
import pyarrow as pa
import torch

from spotting.data.labels import formats
from spotting.data.labels.items import Item, Reject, Source
from spotting.geometry import outlines
from spotting.io import tables
from spotting.training.local import train_locally
from spotting.training.run import Run
from spotting_jobs.recipe_files import load_recipe

IMAGES = 20
SHORT = ["optimizer=muon", "learning_rate=1e-3", "drops=[]", "warmup_share=0.03", "decay_share=0.6"]
SHORT += ["images_per_step=2", "turned_share=0", "validations=5"]
# GLASS shows a wide image at one size only, which must be the size that it is then read at.
CHANGES = {"glass-r50": [*SHORT, "image_size=1280"], "mango-r50": SHORT}


def write_shards(source: Source, folder: str) -> None:
    """The first images with a legible word, as both `train` and `val`.

    MANGO's first stage needs character boxes, which ICDAR lacks, so each word is cut into equal parts.
    """
    items = [item for item in formats.READERS["icdar"](source) if isinstance(item, Item)]
    rows = (row for row in formats.rows("icdar", items) if not isinstance(row, Reject))
    chosen = list(islice((row for row in rows if not all(word["ignore"] for word in row["words"])), IMAGES))
    for word in (word for row in chosen for word in row["words"] if not word["ignore"]):
        [outline], count = outlines.from_polygons([np.array(word["polygon"])]), len(word["text"])
        parts = [outlines.part(outline, at / count, (at + 1) / count, 0, 1) for at in range(count)]
        word["chars"] = outlines.corners(np.array(parts)).tolist()
    for split in ("train", "val"):
        table = pa.Table.from_pylist([row | {"split": split} for row in chosen], tables.SHARD_SCHEMA)
        tables.write_table(f"{folder}/{split}.parquet", table, rows_per_group=4)


class Printing:
    def __init__(self) -> None:
        self._latest = {}

    def progress(self, step: int, share: float, metrics: dict[str, float]) -> None:
        self._latest = metrics

    def validated(self, step: int, scores: dict[str, float], picture: object) -> None:
        losses = {name: round(value, 3) for name, value in self._latest.items()}
        print(f"step {step}: end_to_end {scores['val/end_to_end_hmean']}", losses, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=CHANGES)
    parser.add_argument("images")
    parser.add_argument("labels")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    changes = [*CHANGES[arguments.model], f"steps={arguments.steps}", *arguments.set]
    recipe = load_recipe(f"{arguments.model}-pretrain", changes)
    with tempfile.TemporaryDirectory() as shards, tempfile.TemporaryDirectory() as storage:
        write_shards(Source(arguments.images, arguments.labels), shards)
        train_locally(Run.open(recipe, [shards], None, None, storage), Printing())
    if torch.cuda.is_available():
        print(f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most, on {torch.cuda.get_device_name()}")
