"""Fixtures draw known text, so the answers are known and no binary is committed."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont

from spotting.data.labels import Label
from spotting.data.scenes import shard_row
from spotting.geometry.boxes import upright
from spotting.io import images, tables
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.training import general
from spotting.training.recipe import Recipe

WORDS = ("MARKET", "Bakery", "EXIT", "Coffee", "OPEN", "Station")
SPOT = str(Path(sys.executable).with_name("spot"))


def sign(words: dict[tuple[int, int], str], size=(400, 200), height=40) -> tuple[Image.Image, list[Label]]:
    """Black words on white, each centred on its key."""
    picture, font, labels = Image.new("RGB", size, "white"), ImageFont.load_default(height), []
    pen = ImageDraw.Draw(picture)
    for centre, text in words.items():
        pen.text(centre, text, "black", font, "mm")
        left, top, right, bottom = np.add(pen.textbbox(centre, text, font, "mm"), (-2, -3, 2, 3)).tolist()
        edges = left + 2 + np.array([font.getlength(text[:end]) for end in range(len(text) + 1)])
        chars = upright([(x, top) for x in edges[:-1]], [(x, bottom) for x in edges[1:]]) if text else None
        labels.append(Label(text, upright((left, top), (right, bottom)), chars=chars))
    return picture, labels


def numbered_sign(number: int) -> tuple[Image.Image, list[Label]]:
    return sign({(120 + number, 50): WORDS[number % 6], (260 - number, 140): WORDS[(number + 2) % 6]})


def write_shards(folder: Path, **counts: int) -> None:
    for split, count in counts.items():
        write_signs(folder, split, map(numbered_sign, range(count)))


def write_signs(folder: Path, split: str, signs) -> None:
    rows = [
        shard_row(f"{split}/{number}.jpg", "test", split, images.encode(np.asarray(picture)), labels, picture.size)
        for number, (picture, labels) in enumerate(signs)
    ]
    table = pa.Table.from_pylist(rows, tables.SHARD_SCHEMA)
    tables.write_table(str(folder / f"{split}.parquet"), table, rows_per_group=4)


def environment(**changes) -> dict[str, str]:
    return os.environ | {name: str(value) for name, value in changes.items()}


def write_icdar(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True)
    for number in range(count):
        picture, labels = numbered_sign(number)
        picture.save(folder / f"img_{number}.jpg")
        lines = [",".join([*(f"{value:.0f}" for value in label.polygon.flat), label.text]) for label in labels]
        (folder / f"gt_img_{number}.txt").write_text("\n".join(lines))
    return folder


def tiny_recipe(**changes) -> Recipe:
    small = {"steps": 4, "images_per_step": 2, "words_per_step": 4, "image_size": 128, "validations": 1}
    return Recipe(**{"name": "tiny", "model": ModelConfig(width=0.25), "export": False, **small, **changes})


def untrained(config: ModelConfig) -> ModelFolder:
    import torch

    from spotting.models.network import save_network

    torch.manual_seed(0)
    return save_network(architecture(config).network(), config)


def shorten_the_general_check(monkeypatch) -> None:
    """To two of its pictures, since reading all of them takes several seconds."""
    rows = general.shipped_rows("check")
    monkeypatch.setattr(general, "shipped_rows", lambda _: [rows[0], rows[-1]])


class Recorder:
    """A reporter that keeps what it is told."""

    def __init__(self) -> None:
        self.reports, self.validations = [], []

    def progress(self, step, share, metrics) -> None:
        self.reports.append((step, metrics))

    def validated(self, step, scores, picture) -> None:
        self.validations.append((step, scores))


def stored_at(uri: str) -> str:
    """Where a registered version's files are, for MLflow's own loaders."""
    from spotting_pipelines.tracking import registry, tracking

    version = registry.find_version(uri)
    return tracking.connect().get_model_version_download_uri(version.name, version.version)


def spot(*arguments, **options) -> subprocess.CompletedProcess:
    return subprocess.run([SPOT, *map(str, arguments)], capture_output=True, text=True, **options)


def eventually(check, seconds: float) -> None:
    """Waits until `check` is true. Until the deadline, an error counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(Exception):
            if check():
                return
        time.sleep(0.2)
    assert check()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def served(*arguments, **variables):
    """`spot serve`'s URL and process. It must stop cleanly, having said one line and Ray's reports of deaths."""
    command = [SPOT, "serve", "--port", str(port := free_port()), *arguments]
    with subprocess.Popen(command, env=environment(**variables), stderr=subprocess.PIPE, text=True) as process:
        try:
            if not (line := process.stderr.readline()).startswith("Serving"):
                process.terminate()
                raise AssertionError(line + process.stderr.read())
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()
        status, said = process.wait(60), process.stderr.read()
        assert status == 0 and all("(raylet)" in line for line in said.splitlines()), said


def wrap_angle(degrees: float) -> float:
    """The same direction, from -180 to 180."""
    return (degrees + 180) % 360 - 180
