"""Scoring from archives and PDFs beside scoring the same images from loose files.

    python benchmarks/containers.py rate PHOTOS SCANS [--images N] [--pages N]
    python benchmarks/containers.py memory PHOTOS [--images N] [--no-reading]

PHOTOS and SCANS are folders of JPEG or PNG files, which are repeated to fill each lake. A rate is counted from the
first rows to the last, which leaves out start-up. `memory` compares a container with one of ten times its size.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil
import pypdfium2 as pdfium
from PIL import Image

from spotting import Result
from spotting.io import files, images, sources
from spotting_pipelines.scoring import worker
from spotting_pipelines.scoring.score import score


def jpegs(folder: str, count: int) -> list[bytes]:
    entries = files.list_images(folder)[0][:count]
    return list(islice(cycle([images.encode(sources.pixels(entry)) for entry in entries]), count))


def write_lake(lake: Path, contents: list[bytes]) -> str:
    named = [(f"{number}.jpg", content) for number, content in enumerate(contents)]
    if lake.suffix == ".zip":
        with zipfile.ZipFile(lake, "w") as archive:
            for name, content in named:
                archive.writestr(name, content)
    elif lake.suffix == ".tar":
        with tarfile.open(lake, "w") as archive:
            for name, content in named:
                (info := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(info, io.BytesIO(content))
    elif lake.suffix == ".pdf":
        write_scans(lake, contents)
    else:
        lake.mkdir()
        for name, content in named:
            (lake / name).write_bytes(content)
    return str(lake)


def write_scans(path: Path, contents: list[bytes]) -> None:
    with pdfium.PdfDocument.new() as document:
        for content in contents:
            width, height = (side / 2 for side in Image.open(io.BytesIO(content)).size)
            scan, page = pdfium.PdfImage.new(document), document.new_page(width, height)
            scan.load_jpeg(io.BytesIO(content), inline=True)
            scan.set_matrix(pdfium.PdfMatrix().scale(width, height))
            page.insert_obj(scan)
            page.gen_content()
        document.save(path)


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def rates(lake: str) -> tuple[float, float]:
    """Images for each second, and for each second of processor time, which other work on the machine disturbs less."""
    marks = []

    def mark(done: int, total: int) -> None:
        if not marks or done == total:
            seconds = {process.pid: sum(process.cpu_times()[:2]) for process in family() if process.is_running()}
            marks.append((done, time.perf_counter(), seconds))

    assert not score(lake, f"{lake}-results", progress=mark).errors
    (first, began, before), (last, ended, after) = marks[0], marks[-1]
    return (last - first) / (ended - began), (last - first) / sum(after[pid] - before.get(pid, 0) for pid in after)


def compare(folder: Path, contents: list[bytes], endings: list[str]) -> None:
    loose = rates(write_lake(folder / f"loose-{endings[0]}", contents))
    print(f"{len(contents):,} loose files: {loose[0]:.1f} a second, {loose[1]:.1f} a processor second")
    for ending in endings:
        packed = rates(write_lake(folder / f"lake.{ending}", contents))
        print(f"{ending}: {packed[0] / loose[0]:.0%} of that, {packed[1] / loose[1]:.0%} by processor time")


def only_decode(spotter, refs):
    results = [Result(ref.path, spotter.model, ref.version, *sources.pixels(ref).shape[1::-1]) for ref in refs]
    return worker.Read(worker.as_table(results), list(range(len(refs))), [])


def print_peaks(lake: str) -> None:
    peaks = {"driver": 0, "largest worker": 0}

    def watch(*_: int) -> None:
        with suppress(psutil.NoSuchProcess):
            # Pages of Ray's object store are shared, and have a bound of their own.
            driver, *others = (memory.rss - memory.shared for memory in map(psutil.Process.memory_info, family()))
            peaks.update({name: max(peaks[name], now) for name, now in zip(peaks, (driver, max(others)), strict=True)})

    count = score(lake, f"{lake}-results", progress=watch).read
    said = ", ".join(f"{name} {peak / 1e6:.0f} MB" for name, peak in peaks.items())
    print(f"{Path(lake).name}, {count:,} images in {os.path.getsize(lake) / 1e6:,.0f} MB: {said}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["rate", "memory", "peaks"])
    parser.add_argument("photos")
    parser.add_argument("scans", nargs="?")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--no-reading", action="store_true", help="workers only decode")
    options = parser.parse_args()
    if options.no_reading:
        worker.read = only_decode
    if options.what == "peaks":
        sys.exit(print_peaks(options.photos))
    with tempfile.TemporaryDirectory() as temporary:
        if options.what == "rate":
            compare(Path(temporary), jpegs(options.photos, options.images), ["tar", "zip"])
            compare(Path(temporary), jpegs(options.scans, options.pages), ["pdf"])
            sys.exit()
        contents = jpegs(options.photos, options.images)
        for name in (f"x{times}.{ending}" for ending in ("tar", "zip", "pdf") for times in (1, 10)):
            lake = write_lake(Path(temporary, name), contents * int(Path(name).stem[1:]))
            subprocess.run(
                [sys.executable, __file__, "peaks", lake, *["--no-reading"] * options.no_reading], check=True
            )
            os.remove(lake)
