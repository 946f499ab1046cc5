"""Renders the shipped pictures that fine-tuning rehearses on, and those that check its general reading.

python benchmarks/shipped/general_pictures.py ASSETS spotting/training/pictures

ASSETS holds `fonts`, `print-fonts` and `words`, as the recipe glass-fast-gpu names them. No family is in both sets.
"""

import argparse
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from spotting.data.scenes import Scene, shard_row
from spotting.evaluation.text_metrics import tokens
from spotting.geometry import outlines
from spotting.io import images, tables
from spotting.synth.assets import Assets
from spotting.synth.renderer import Renderer
from spotting.training.general import CHECK_PICTURES, UNREAD

WORD_LISTS = {
    "english": ["english"],
    "accented": ["western", "central", "vietnamese"],
    "cyrillic": ["cyrillic"],
    "greek": ["greek"],
    "chinese": ["simplified", "traditional"],
    "japanese": ["japanese"],
    "korean": ["korean"],
    UNREAD: ["unread/ara.tsv", "unread/heb.tsv", "unread/hin.tsv", "unread/tha.tsv"],
}
# Most are of scripts for which a user's machine may have no font.
REHEARSAL_PICTURES = {
    "english": 16,
    "accented": 9,
    "cyrillic": 6,
    "greek": 5,
    "chinese": 20,
    "japanese": 10,
    "korean": 10,
    UNREAD: 20,
}
SIZE = (448, 384)
SMALLEST = 10  # pixels high


def scenes(assets: Path, words: str, is_check: bool) -> Iterator[Scene]:
    """Signs and pages with enough legible words, in the list's script."""

    def families(kind: str) -> tuple[str, ...]:
        folders = sorted((assets / kind).iterdir())
        stems = (re.sub("[^a-z]", "", folder.name) for folder in folders)
        held_out = (zlib.crc32(stem.encode()) % 3 == 0 for stem in stems)
        return tuple(str(folder) for folder, is_held in zip(folders, held_out, strict=True) if is_held == is_check)

    renderer = Renderer(Assets(families("fonts"), (), (str(assets / "words" / words),), families("print-fonts")), 0.15)
    for seed in islice(count(), 3000):
        rng = np.random.default_rng([is_check, zlib.crc32(words.encode()), seed])
        scene = renderer.render(rng, *SIZE).with_cut_words_ignored()
        marked = zip(scene.labels, outlines.sizes(scene.outlines())[1] < SMALLEST, strict=True)
        labels = [replace(label, ignore=label.ignore or bool(is_small), chars=None) for label, is_small in marked]
        legible = [label.text for label in labels if not label.ignore]
        # The renderer falls back on English where no font writes the language.
        own = sum(any(letter > "\xbf" and letter.isalpha() for letter in text) for text in legible)
        is_in_script = words == "english" or own > len(legible) / 5
        if is_in_script and len(tokens(" ".join(legible))) >= 18 and len(labels) <= min(45, 1.4 * len(legible)):
            yield Scene(scene.image, [replace(label, polygon=label.polygon.round(1)) for label in labels])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("assets", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for name, wanted in (("check", CHECK_PICTURES), ("rehearsal", REHEARSAL_PICTURES)):
        rows = []
        for script, pictures in wanted.items():
            sources = [scenes(args.assets, words, name == "check") for words in WORD_LISTS[script]]
            for number in range(pictures):
                scene = next(sources[number % len(sources)])
                content = images.encode(scene.image, "WEBP", 50)
                rows.append(shard_row(f"{script}/{number}.webp", script, name, content, scene.labels, SIZE))
        tables.write_table(str(args.out / f"{name}.parquet"), pa.Table.from_pylist(rows, tables.SHARD_SCHEMA))
        print(f"{name}: {len(rows)} pictures, {sum(len(row['words']) for row in rows):,} words")


if __name__ == "__main__":
    main()
