"""Fine-tunes the shipped model with the defaults, and scores it before and after on pictures that it never saw.

    python benchmarks/fine_tuning.py CASE SOURCE OUT [--words FILE] [--general SET...]

    receipts-60, receipts-500  SOURCE is SROIE's `data`, with `img/` and `box/`; numbers that end in 0 are held out
    font                       SOURCE is a folder with one font
    script                     SOURCE is a folder of fonts for a script that is not shipped, and --words its word list
    plates                     SOURCE holds CCPD images, which are split by their plates' text

A general SET holds ICDAR's `gt_*.txt`, or `images/` and `truth.json`, as `shipped/browser_pages.py` writes them.
Cases may share OUT, and then prepare each general set once.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from spotting import Spotter
from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.evaluation.text_metrics import Matches
from spotting.synth.assets import Assets
from spotting.training.evidence import hmean, matches
from spotting_pipelines.datasets.prepare import prepare
from spotting_pipelines.datasets.synth import synth

BUDGETS = {
    "receipts-60": "--steps 200",
    "receipts-500": "--minutes 15",
    "font": "--minutes 5",
    "script": "--minutes 15",
    "plates": "--steps 600",
}
RENDERED = {"font": 50, "script": 1000}  # pictures to train on
HELD_OUT = 50


def linked_receipts(source: Path, folder: Path, count: int) -> None:
    pictures = sorted((source / "img").glob("*.jpg"))
    held_out = [path for path in pictures if path.stem.endswith("0")]
    for split, chosen in (("test", held_out), ("train", [path for path in pictures if path not in held_out][:count])):
        (folder / split).mkdir(parents=True)
        for path in chosen:
            (folder / split / path.name).symlink_to(path)
            (folder / split / f"gt_{path.stem}.txt").symlink_to(source / "box" / f"{path.stem}.csv")


def own_shards(case: str, source: Path, out: Path, words: list[str]) -> tuple[str, str]:
    """Those to train on, and those with the `test` rows."""
    linked, shards, held_out = out / "linked", str(out / "shards"), str(out / "held-out")
    if case in RENDERED:
        assets = Assets((str(source),), (), tuple(words))
        synth(shards, RENDERED[case], assets=assets)
        synth(held_out, HELD_OUT, assets=assets, split="test")
        return shards, held_out
    if case == "plates":
        if not linked.exists():
            subprocess.run([sys.executable, Path(__file__).with_name("split_plates.py"), source, linked], check=True)
        prepare("ccpd", str(linked), shards)
    else:
        if not linked.exists():
            linked_receipts(source, linked, int(case.removeprefix("receipts-")))
        prepare("icdar", str(linked), shards)
    return shards, shards


def general_shards(source: Path, out: Path) -> str:
    shards, truth = str(out / "general" / source.name), source / "truth.json"
    if truth.exists():
        prepare("transcripts", str(source / "images"), shards, labels=str(truth), split="test")
    else:
        prepare("icdar", str(source), shards, split="test")
    return shards


def counted(spotter: Spotter, shards: str) -> Matches:
    """As `spot promote` counts: words end to end, or tokens where the labels are lines or have no outlines."""
    rows, counts = list(Shards.open(shards).split("test").rows()), Matches()
    for row, result in zip(rows, spotter.read_many(Scene.from_row(row).image for row in rows), strict=True):
        counts += matches(Scene.from_row(row).labels, result.to_row()["words"], row["source"])
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=BUDGETS)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--words", nargs="*", default=[])
    parser.add_argument("--general", nargs="*", type=Path, default=[])
    parser.add_argument("--budget", help='in place of the case\'s own, such as "--steps 10"')
    args = parser.parse_args()
    data, held_out = own_shards(args.case, args.source.absolute(), args.out / args.case, args.words)
    sets = {"its own": held_out} | {source.name: general_shards(source, args.out) for source in args.general}

    budget = args.budget or BUDGETS[args.case]
    command = f"spotting_jobs train glass-fast --from glass-fast --local --name {args.case} {budget}"
    began, used = time.monotonic(), os.times().children_user
    subprocess.run([sys.executable, "-m", *command.split(), "--data", data, "--storage", args.out], check=True)
    wall, cpu = time.monotonic() - began, os.times().children_user - used
    print(f"Training took {wall / 60:.1f} minutes, and {cpu / 60:.1f} of CPU time")
    spotters = Spotter.load("glass-fast"), Spotter.load(str(args.out / "runs" / args.case / "model"))
    for name, shards in sets.items():
        before, after = (counted(spotter, shards) for spotter in spotters)
        print(f"{name}: {hmean(before):.1f} before, {hmean(after):.1f} after, on {before.truths:,} words")
