"""Whether training waits for its data, and what Ray Train costs."""

import statistics

from benchmarks.speed.sets import Bench


class _Speeds:
    def __init__(self) -> None:
        self.reports: list[dict[str, float]] = []
        self.gpu_use: list[int] = []

    def progress(self, step: int, share: float, metrics: dict[str, float]) -> None:
        import torch

        self.reports.append(metrics)
        if torch.cuda.is_available():
            self.gpu_use.append(torch.cuda.utilization())

    def validated(self, *_: object) -> None:
        pass

    def mean(self, name: str) -> float:
        """The first third is warm-up."""
        return statistics.mean(one[f"speed/{name}"] for one in self.reports[len(self.reports) // 3 : -1])

    def __str__(self) -> str:
        used = f", GPU use {statistics.mean(self.gpu_use[len(self.gpu_use) // 3 :]):.0f}%" if self.gpu_use else ""
        return f"{self.mean('images_per_second'):.1f} images/s, {self.mean('waiting_share'):.1%} waiting for data{used}"


def feeding(bench: Bench) -> None:
    import ray

    from spotting.training.local import train_locally
    from spotting.training.run import Run
    from spotting_jobs.recipe_files import load_recipe
    from spotting_pipelines.datasets.prepare import prepare
    from spotting_pipelines.training.train import train

    source, shards = bench.data / "icdar2015", str(bench.folder / "shards")
    prepare("icdar", str(source / "train_images"), shards, labels=str(source / "train_gt"))
    ray.shutdown()
    recipe = load_recipe("glass-fast" if bench.device == "cpu" else "glass-fast-gpu", ["steps=0", "minutes=60"])
    ways, rates = {"local": train_locally, "ray": train}, {"local": [], "ray": []}
    for turn, name in enumerate(["local", "ray"] * 3 + ["local"]):  # since a machine's speed drifts
        run, way = Run.open(recipe, [shards], None, f"turn-{turn}", str(bench.folder)), ways[name]
        way(run, speeds := _Speeds(), pause_after={"local": 30, "ray": 45}[name])
        ray.shutdown()
        rates[name].append(speeds.mean("images_per_second"))
        print(f"Training, {name}: {speeds}", flush=True)
    print(f"Ray Train: {statistics.mean(rates['ray']) / statistics.mean(rates['local']):.0%} of --local", flush=True)
