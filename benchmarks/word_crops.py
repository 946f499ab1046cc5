"""Word accuracy on cropped words, read with `cropped=True`, comparing letters and digits in either case.

    python benchmarks/word_crops.py SET...

Each SET holds `IMG/NAME.png` (or `.jpg`) and `label/NAME.txt`.
"""

import argparse
import re
import statistics
from pathlib import Path

from spotting import Spotter


def folded(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("sets", nargs="+", type=Path)
parser.add_argument("--model", default="glass-fast")
args = parser.parse_args()
spotter = Spotter.load(args.model, cropped=True)
for crops in args.sets:
    paths = sorted((crops / "IMG").iterdir())
    truths = ((crops / "label" / f"{path.stem}.txt").read_text("utf-8-sig") for path in paths)
    pairs = zip(spotter.read_many(paths), truths, strict=True)
    share = statistics.mean(folded(result.text) == folded(truth) for result, truth in pairs)
    print(f"{crops.name}: {share:.1%} of {len(paths)}")
