"""`Spotter` and `spot read`."""

import json
import shlex
import statistics
import subprocess
import time
from itertools import islice
from pathlib import Path

from benchmarks.speed.sets import SPOT, Bench, Truths
from spotting.data.labels import ccpd
from spotting.evaluation.metrics import Tally, tally


def _seconds(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run([SPOT, *map(str, command)], capture_output=True, check=True)
    return time.perf_counter() - began


def _hmean(truths: Truths, rows: list[dict], least: float = 0) -> float:
    counts = (tally(truths[Path(row["path"])], [w for w in row["words"] if w["score"] >= least]) for row in rows)
    return sum(counts, Tally()).scores()["end_to_end"]["hmean"]


def _peer(bench: Bench, truths: Truths) -> tuple[float, float]:
    """Its rate without start-up, and its H-mean at its best threshold."""
    command = [*shlex.split(bench.peer), next(iter(truths)).parent, out := bench.folder / "peer.jsonl"]
    printed = subprocess.check_output([*command, "--no-angle-classifier"], text=True)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    best = max(_hmean(truths, rows, least) for least in (0.5, 0.7, 0.8, 0.9, 0.95))
    return json.loads(printed.splitlines()[-1])["images_per_second"], best


def beside_the_peer(bench: Bench) -> None:
    sets = {
        "ICDAR 2015 test": bench.street,
        "icdar2003": bench.clear,
        "12 megapixels": bench.resized("large", dict(islice(bench.clear.items(), 0, None, 6)), [4000], 4),
        "150 words a page": bench.pages(40),
        "thumbnails": bench.resized("small", bench.clear, [160]),
        "mixed sizes": bench.resized("mixed", bench.clear, range(400, 1600)),
    }
    print("Images a second (H-mean): Spotter, `spot read` with start-up; the peer; the two ratios")
    for name, truths in sets.items():
        rate, results = bench.timed(list(truths))
        command = len(truths) / _seconds("read", next(iter(truths)).parent, "--json", "--device", bench.device)
        line = f"{name}: {rate:.1f} ({_hmean(truths, [result.to_row() for result in results]):.1f}), {command:.1f}"
        if bench.peer:
            theirs, their_hmean = _peer(bench, truths)
            line += f"; {theirs:.1f} ({their_hmean:.1f}); {rate / theirs:.1f}x, {command / theirs:.1f}x"
        print(line, flush=True)


def start_up(bench: Bench) -> None:
    for command in (["--help"], ["read", next(iter(bench.street)), "--device", bench.device]):
        print(f"spot {command[0]}: {statistics.median(_seconds(*command) for _ in range(5)):.2f} s", flush=True)


def other_models(bench: Bench) -> None:
    """The full-size models ship no weights. Random ones find no words, so their rate is an upper bound."""
    import torch

    from spotting.models import architecture
    from spotting.models.config import ModelConfig
    from spotting.models.network import save_network

    paths = list(bench.street)
    rate, results = bench.timed(paths, "mango-fast")
    print(f"mango-fast: {rate:.1f} images/s ({_hmean(bench.street, [result.to_row() for result in results]):.1f})")
    plates = sorted((bench.data / "ccpd").rglob("*.jpg"))
    rate, results = bench.timed(plates * 5, "mango-plate")
    right = statistics.mean(result.text == ccpd.parse(Path(result.path).name)[0].text for result in results)
    print(f"mango-plate: {rate:.1f} images/s ({100 * right:.1f}% right)")
    for name in ("glass-r50", "mango-r50"):
        network = architecture(config := ModelConfig(architecture=name)).network()
        if name == "glass-r50":
            torch.nn.init.constant_(network.box_head.box_output.bias[:1], -9)
        else:
            torch.nn.init.constant_(network.detector.line_output.bias, -9)
        folder, count = save_network(network, config), 3 if bench.device == "cpu" else 500
        print(f"{name}, with no words: {bench.timed(paths[:count], str(folder.path), 1)[0]:.2f} images/s", flush=True)
    if bench.device != "cpu":
        ours, cpus = (
            {(result.path, word.text) for result in one.timed(paths)[1] for word in result.words}
            for one in (bench, Bench(bench.data, bench.folder, None, "cpu", False, 0))
        )
        print(f"Words in common with the CPU: {200 * len(ours & cpus) / (len(ours) + len(cpus)):.1f}%")
