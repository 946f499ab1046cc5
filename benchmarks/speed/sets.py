"""The images that are timed, with their labels."""

import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from spotting import Spotter
from spotting.data.labels import Label
from spotting.geometry.boxes import scaling
from spotting.io import images

SPOT = str(Path(sys.executable).with_name("spot"))
Truths = dict[Path, list[Label]]


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    peer: str | None
    device: str
    compiled: bool
    images: int
    most: int = 500

    def __post_init__(self) -> None:
        os.environ["SPOT_HOME"] = str(self.folder / "home")

    @property
    def street(self) -> Truths:
        return _icdar(self.data / "icdar2015", "test_images", "test_gt")

    @property
    def clear(self) -> Truths:
        return _icdar(self.data / "icdar2003", "images", "labels")

    def resized(self, name: str, truths: Truths, long_sides: Sequence[int], grain: float = 0) -> Truths:
        """Each to one of `long_sides`. `grain` gives an enlarged photograph a camera's file size."""
        (folder := self.folder / name).mkdir()
        made, rng = {}, np.random.default_rng(0)
        for path, labels in truths.items():
            image = images.decode(path.read_bytes(), as_stored=True)
            scale = rng.choice(long_sides) / max(image.shape)
            image = cv2.resize(
                image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
            )
            image = (
                (image + grain * rng.standard_normal((*image.shape[:2], 1), np.float32)).clip(0, 255).astype(np.uint8)
            )
            (folder / path.name).write_bytes(images.encode(image))
            made[folder / path.name] = [label.mapped(scaling(scale, scale)) for label in labels]
        return made

    def sample(self, name: str, truths: Truths, weight: int = 1) -> Truths:
        """An even sample in a folder of its own. Each image counts `weight` times against `most`."""
        (folder := self.folder / name).mkdir()
        chosen = list(truths)[:: max(1, len(truths) * weight // self.most)]
        for path in chosen:
            (folder / path.name).symlink_to(path)
        return {folder / path.name: truths[path] for path in chosen}

    def lake(self, name: str, paths: list[Path], count: int) -> Path:
        (folder := self.folder / name).mkdir()
        for number, path in enumerate(islice(cycle(paths), count)):
            (folder / f"{number:06d}.jpg").symlink_to(path)
        return folder

    def timed(self, paths: list[Path], model: str = "glass-fast", warm_up: int = 4) -> tuple[float, list]:
        """`Spotter`'s images a second once it has started, and its results."""
        spotter = Spotter.load(model, device=self.device, compiled=self.compiled)
        list(spotter.read_many(paths[: warm_up if self.device == "cpu" else 64]))
        began = time.perf_counter()
        results = list(spotter.read_many(paths))
        return len(paths) / (time.perf_counter() - began), results


def _icdar(root: Path, image_folder: str, label_folder: str) -> Truths:
    def label(line: str) -> Label:
        *corners, text = line.split(",", 8)
        return Label(text, np.array(corners, float).reshape(4, 2), text == "###")

    def labels(image: Path) -> list[Label]:
        return [
            label(line)
            for line in (root / label_folder / f"gt_{image.stem}.txt").read_text("utf-8-sig").splitlines()
            if line
        ]

    return {image: labels(image) for image in sorted((root / image_folder).glob("*.jpg"))}
