"""`Spotter` and `spot read`."""

import json
import shlex
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from benchmarks.speed.sets import SPOT, Bench, Truths
from spotting import Spotter
from spotting.data.labels import ccpd
from spotting.evaluation.metrics import Tally, tally
from spotting.inference.graph_engine import GraphEngine
from spotting.models.folder import ModelFolder


def _seconds(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run([SPOT, *map(str, command)], capture_output=True, check=True)
    return time.perf_counter() - began


def _hmean(truths: Truths, rows: list[dict], least: float = 0) -> float:
    counts = (tally(truths[Path(row["path"])], [w for w in row["words"] if w["score"] >= least]) for row in rows)
    return sum(counts, Tally()).scores()["end_to_end"]["hmean"]


def _peer(bench: Bench, folder: Path) -> tuple[float, list[dict]]:
    """Its rate without start-up, and its rows."""
    command = [*shlex.split(bench.peer), folder, out := bench.folder / "peer.jsonl"]
    printed = subprocess.check_output([*command, "--no-angle-classifier"], text=True)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    return json.loads(printed.splitlines()[-1])["images_per_second"], rows


def beside_the_peer(bench: Bench) -> None:
    def unlabelled(folder: str, pattern: str = "*") -> Truths:
        return {path: [] for path in sorted((bench.data / folder).glob(pattern))}

    clear = bench.sample("clear", bench.clear)
    sets = {
        "ICDAR 2015 test": bench.sample("street", bench.street),
        "ICDAR 2003": clear,
        "Mixed sizes": bench.resized("mixed", clear, range(400, 1600)),
        "Thumbnails": bench.resized("small", clear, [160]),
        "12 megapixels": bench.resized("large", dict(islice(clear.items(), 0, None, 6)), [4000], 4),
        "Forms": bench.sample("forms", unlabelled("forms/images"), 5),
        "Chinese forms": bench.sample("chinese", unlabelled("chinese_forms/images"), 10),
        "4K screens": bench.sample("screens", unlabelled("hard_cases/images", "screen_4k*")),
        "No text": bench.sample("blank", unlabelled("no_text")),
    }
    print("Images a second: Spotter; `spot read` with start-up; the peer, and the ratio. Then each one's H-mean")
    for name, truths in sets.items():
        if not truths:
            continue
        folder, (rate, results) = next(iter(truths)).parent, bench.timed(list(truths))
        line = (
            f"{name}, {len(truths)}: {rate:.2f}; {len(truths) / _seconds('read', folder, '--device', bench.device):.2f}"
        )
        hmeans = [_hmean(truths, [result.to_row() for result in results])]
        if bench.peer:
            theirs, rows = _peer(bench, folder)
            line += f"; {theirs:.2f}, {rate / theirs:.1f}x"
            hmeans.append(max(_hmean(truths, rows, least) for least in (0.5, 0.7, 0.8, 0.9, 0.95)))
        print(line, *(hmeans if any(truths.values()) else ()), flush=True)


def stages(bench: Bench) -> None:
    """Each stage's share of the time on one core."""
    folder, seconds = ModelFolder.find("glass-fast"), Counter[str]()

    def timed(name: str, work: Callable) -> Callable:
        def run(*arguments):
            began = time.perf_counter()
            result = work(*arguments)
            seconds[name or arguments[0]] += time.perf_counter() - began
            return result

        return run

    engine = GraphEngine(folder, 1, 1)
    engine.run, engine.picture = timed("", engine.run), timed("decoding", engine.picture)
    spotter = Spotter(folder.config, "timed", lambda _: engine)
    for name, step in (("icdar2015/test_images", 10), ("forms/images", 10), ("chinese_forms/images", 10)):
        paths = sorted((bench.data / name).iterdir())[::step]
        spotter.read(paths[0])
        seconds.clear()
        began = time.perf_counter()
        list(spotter.read_many(paths))
        total = time.perf_counter() - began
        shares = [*seconds.items(), ("the rest", total - seconds.total())]
        print(
            f"{name}: {1000 * total / len(paths):.0f} ms;", ", ".join(f"{one} {own / total:.0%}" for one, own in shares)
        )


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
