"""`spot prepare` at full size, on generated stand-ins.

    python benchmarks/prepare_scale.py synthtext|textocr FOLDER      the driver's time and memory to plan
    python benchmarks/prepare_scale.py ccpd FOLDER --image PLATE.jpg --images N      rate and memory to write

Stand-in images are hard links to one file, so they cost no disk; the CCPD shards do.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import scipy.io

from spotting.data.labels.items import Source
from spotting_pipelines.datasets import prepare

SYNTHTEXT_IMAGES, TEXTOCR_IMAGES, TEXTOCR_WORDS_EACH = 858_750, 25_000, 44


def link_all(folder: Path, names: list[str], content: bytes = b"image") -> None:
    for index, name in enumerate(names):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if index % 50_000:  # file systems limit the links to one file
            os.link(folder / names[index - index % 50_000], path)
        else:
            path.write_bytes(content)


def make_synthtext(folder: Path) -> None:
    """Nine words and 36 characters to an image; the real file has 8.5 and 34."""
    names = [f"{index // 4300}/sea_{index // 100}_{index % 100}.jpg" for index in range(SYNTHTEXT_IMAGES)]
    link_all(folder, names)
    record = {
        "txt": np.array(["word word\nword"] * 3),
        "wordBB": np.ones((2, 4, 9), np.float32),
        "charBB": np.ones((2, 4, 36)),
    }
    stored = {name: np.empty((1, len(names)), object) for name in ("imnames", *record)}
    stored["imnames"][0] = names
    for name, value in record.items():
        stored[name].fill(value)
    scipy.io.savemat(folder / "gt.mat", stored)


def make_textocr(folder: Path) -> None:
    ids = [f"{index:016x}" for index in range(TEXTOCR_IMAGES)]
    link_all(folder, [f"train_images/{id}.jpg" for id in ids])
    word = {
        "bbox": [512.25, 300.75, 80.12, 24.56],
        "points": [512.25, 300.75] * 4,
        "utf8_string": "word",
        "area": 1967.75,
    }
    owned = {id: [f"{id}_{number}" for number in range(TEXTOCR_WORDS_EACH)] for id in ids}
    stored = {
        "imgs": {
            id: {"id": id, "set": "train", "file_name": f"train/{id}.jpg", "width": 1024, "height": 768} for id in ids
        },
        "anns": {name: word | {"id": name, "image_id": id} for id, names in owned.items() for name in names},
        "imgToAnns": owned,
    }
    (folder / "TextOCR_0.1_train.json").write_text(json.dumps(stored))


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def plan(format: str, folder: Path) -> None:
    maker = multiprocessing.Process(target=make_synthtext if format == "synthtext" else make_textocr, args=(folder,))
    maker.start()
    maker.join()
    began = time.perf_counter()
    items, rejects = prepare.collect(format, Source(str(folder)), None)
    shards = prepare.plan(format, items)
    images = sum(shard.images for shard in shards)
    print(f"{images} images, {len(rejects)} rejects: {time.perf_counter() - began:.0f} s, {peak_gb():.1f} GB")


def workers_gb() -> float:
    """The largest peak among this process's Ray workers."""
    import psutil

    workers = [child for child in psutil.Process().children(recursive=True) if child.name().startswith("ray::")]
    statuses = (Path(f"/proc/{worker.pid}/status").read_text() for worker in workers)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 2**20


def write(folder: Path, image: Path, count: int) -> None:
    label = image.name.partition("-")[2]
    link_all(folder / "in", [f"ccpd_base/{index:07d}-{label}" for index in range(count)], image.read_bytes())
    marks: list[tuple[float, int]] = []
    prepare.prepare(
        "ccpd",
        str(folder / "in"),
        str(folder / "out"),
        progress=lambda done, _: marks.append((time.perf_counter(), done)),
    )
    # From the second shard, by when both workers have started.
    rate = (marks[-1][1] - marks[2][1]) / (marks[-1][0] - marks[2][0])
    print(f"{count} images: {rate:.0f} a second; driver {peak_gb():.2f} GB, largest worker {workers_gb():.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("format", choices=["synthtext", "textocr", "ccpd"])
    parser.add_argument("folder", type=Path, help="must not exist; it is removed afterwards")
    parser.add_argument("--image", type=Path)
    parser.add_argument("--images", type=int, default=10_000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True)
    try:
        write(args.folder, args.image, args.images) if args.format == "ccpd" else plan(args.format, args.folder)
    finally:
        shutil.rmtree(args.folder)


if __name__ == "__main__":
    main()
