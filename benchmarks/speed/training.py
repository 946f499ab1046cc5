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

    def __str__(self) -> str:
        """The first half is warm-up."""
        later = self.reports[len(self.reports) // 2 : -1]
        rate, waiting = (
            statistics.mean(one[f"speed/{name}"] for one in later) for name in ("images_per_second", "waiting_share")
        )
        used = f", GPU use {statistics.mean(self.gpu_use[len(self.gpu_use) // 2 :]):.0f}%" if self.gpu_use else ""
        return f"{rate:.1f} images/s, {waiting:.1%} of the time waiting for data{used}"


def feeding(bench: Bench) -> None:
    import ray

    from jobs.recipe_files import load_recipe
    from pipelines.prepare import prepare
    from pipelines.train import train
    from spotting.training.local import train_locally
    from spotting.training.run import Run

    source, shards = bench.data / "icdar2015", str(bench.folder / "shards")
    prepare("icdar", str(source / "train_images"), shards, labels=str(source / "train_gt"))
    ray.shutdown()
    recipe = load_recipe("glass-fast" if bench.device == "cpu" else "glass-fast-gpu", ["steps=0", "minutes=60"])
    for name, way in (("local", train_locally), ("ray", train)):
        way(Run.open(recipe, [shards], None, name, str(bench.folder)), speeds := _Speeds(), pause_after=75)
        print(f"Training, {name}: {speeds}", flush=True)
    ray.shutdown()
