"""Word accuracy of glass-fast's reader on cropped words, comparing letters and digits in either case.

    python benchmarks/word_crops.py SET...

Each SET holds `IMG/NAME.png` (or `.jpg`) and `label/NAME.txt`. The whole crop is taken as one straight, upright word.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from spotting.models.dense.scales import Look

from spotting import RotatedBox
from spotting.geometry import outlines
from spotting.geometry.resampling import resized
from spotting.inference.graph_engine import GraphEngine
from spotting.io import images
from spotting.models.dense.outlining import Found
from spotting.models.folder import ModelFolder
from spotting.models.glass_fast.crops import CROP_MARGINS
from spotting.models.glass_fast.recognition import Speller
from spotting.options import Options
from spotting.spotter import usable_cores

HEIGHT, WIDTH = 48, 192  # of the detector's view of a crop, which gives the reader its global features


def whole(width: int, height: int) -> np.ndarray:
    outline = outlines.from_polygons([RotatedBox(width / 2, height / 2, width, height, 0).corners()])
    return outlines.grown(outline, -0.9 * CROP_MARGINS)


def read_crop(engine: GraphEngine, charset: str, crop: np.ndarray) -> str:
    context = engine.run("detector", resized(crop, WIDTH, HEIGHT)[None])[1][0].transpose(1, 2, 0)
    found = Found(whole(WIDTH, HEIGHT), curved=np.zeros(1, bool), scores=np.ones(1), certainty=np.full(1, np.inf))
    look = Look(crop, context, found, whole(*crop.shape[1::-1]))
    return "".join(word.text for word in Speller(engine, charset, crop, Options()).read([look])[0])


def folded(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--model", default="glass-fast")
    args = parser.parse_args()
    folder = ModelFolder.find(args.model)
    engine = GraphEngine(folder, usable_cores(), 1)
    for crops in args.sets:
        right = [
            folded(read_crop(engine, folder.config.charset, images.decode(path.read_bytes())))
            == folded((crops / "label" / f"{path.stem}.txt").read_text("utf-8-sig"))
            for path in sorted((crops / "IMG").iterdir())
        ]
        print(f"{crops.name}: {100 * np.mean(right):.1f}% of {len(right)}")


if __name__ == "__main__":
    main()
