"""`spot score` and `spot serve`, against the rate in the process."""

import contextlib
import http.client
import os
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.sets import SPOT, Bench
from spotting import Spotter
from spotting.geometry.resampling import resized
from spotting.io import files, images


def _score_rate(bench: Bench, lake: str, out: str, on_progress=lambda done: None) -> float:
    """From the first rows to the last."""
    import ray

    from spotting_pipelines.execution.fleet import Fleet
    from spotting_pipelines.scoring.score import score

    marks = []

    def note(done: int, _: int) -> None:
        marks.append((time.perf_counter(), done))
        on_progress(done)

    score(lake, out, fleet=Fleet(gpus=0 if bench.device == "cpu" else None), progress=note)
    ray.shutdown()
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def _compare(bench: Bench, name: str, measure) -> None:
    """This machine's speed drifts, so the rate in the process is taken before and after."""
    before, rate, after = bench.timed(list(bench.street))[0], measure(), bench.timed(list(bench.street))[0]
    print(f"{name}: {rate:.1f} images/s, {2 * rate / (before + after):.0%} of {before:.1f} and {after:.1f}", flush=True)


def scoring(bench: Bench) -> None:
    lake = bench.lake("lake", list(bench.street), bench.images)
    _compare(bench, "spot score", lambda: _score_rate(bench, str(lake), str(bench.folder / "results")))


def scoring_from_s3(bench: Bench) -> None:
    """SeaweedFS runs on the same cores."""
    from infra.local_cluster import BUCKET, LocalCluster

    with LocalCluster(only_s3=True) as cluster:
        os.environ |= {name: value for name, value in cluster.environment.items() if name.startswith("AWS_")}
        contents = [path.read_bytes() for path in bench.street]
        with ThreadPoolExecutor(8) as pool:
            names = (f"s3://{BUCKET}/lake/{number:06d}.jpg" for number in range(bench.images))
            list(pool.map(files.write_bytes, names, contents * bench.images))
        _compare(bench, "spot score from S3", lambda: _score_rate(bench, f"s3://{BUCKET}/lake", f"s3://{BUCKET}/out"))


def serving(bench: Bench, port: int = 18_431) -> None:
    contents, own = [path.read_bytes() for path in bench.street], threading.local()

    def post(content: bytes) -> float:
        if not hasattr(own, "connection"):
            own.connection = http.client.HTTPConnection("127.0.0.1", port)
        began = time.perf_counter()
        own.connection.request("POST", "/v1/read", content)
        reply = own.connection.getresponse()
        assert reply.read() and reply.status == 200
        return time.perf_counter() - began

    def read(content: bytes) -> float:
        began = time.perf_counter()
        spotter.read(content)
        return time.perf_counter() - began

    def under_load() -> float:
        command = [SPOT, "serve", "--port", str(port), *(["--gpus", "0"] if bench.device == "cpu" else [])]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as server, ThreadPoolExecutor(8) as pool:
            try:
                server.stderr.readline()
                waits.extend(map(post, contents[:200]))
                began = time.perf_counter()
                return len(list(pool.map(post, contents * 2))) / (time.perf_counter() - began)
            finally:
                server.terminate()

    waits: list[float] = []
    _compare(bench, "spot serve, 8 clients", under_load)
    spotter = Spotter.load(device=bench.device)
    alone = statistics.median(map(read, contents[:200]))
    print(f"One client's median wait: {1000 * statistics.median(waits):.1f} ms; in the process {1000 * alone:.1f} ms")


def memory(bench: Bench) -> None:
    """500 images of different sizes, again and again. Most are small, to be quick; ten are of 1 to 12 megapixels."""
    rng, paths, samples = np.random.default_rng(0), [], []
    for number, source in enumerate(bench.street):
        size = rng.integers(1000, (4000, 3000)) if number % 50 == 0 else rng.integers(60, 420, 2)
        paths.append(path := Path(bench.folder, f"size-{number}.jpg"))
        path.write_bytes(images.encode(resized(images.decode(source.read_bytes()), *size.tolist())))
    count = 5 * bench.images

    def sample(done: int) -> None:
        if done >= count * (len(samples) + 1) // 10:
            workers = [0]
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    workers += [process.memory_info().rss] * ("MapWorker" in "".join(process.cmdline()))
            samples.append((max(workers) >> 20, psutil.Process().memory_info().rss >> 20))

    _score_rate(bench, str(bench.lake("sizes", paths, count)), str(bench.folder / "sized"), sample)
    for name, sizes in zip(("largest worker", "driver"), zip(*samples[:9], strict=True), strict=True):
        print(f"MiB of the {name} at each tenth of {count:,} images: {', '.join(map(str, sizes))}", flush=True)
