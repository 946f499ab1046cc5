"""Training in this process, fed by a DataLoader, with neither Ray nor MLflow."""

import json
from collections.abc import Iterator
from itertools import count

import cv2
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from spotting.inference.devices import chosen_device
from spotting.io import drawing, files
from spotting.models import Batch
from spotting.spotter import usable_cores
from spotting.training.batches import CORES_TO_A_LOADER, BatchSource
from spotting.training.loop import train
from spotting.training.reporting import Reporter
from spotting.training.run import Run


def train_locally(run: Run, reporter: Reporter, pause_after: float = 0) -> None:
    device = torch.device(chosen_device())
    # A GPU needs every spare core to feed it.
    loaders = max(1, usable_cores() - 1) if device.type == "cuda" else usable_cores() // CORES_TO_A_LOADER

    def batches_from(step: int) -> Iterator[dict[str, Tensor]]:
        return loaded_batches(run.batches(), step, loaders, device.type == "cuda")

    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        train(run, batches_from, _Recording(run, reporter), device, pause_after)
    finally:
        cv2.setNumThreads(threads)


def loaded_batches(source: BatchSource, step: int, loaders: int, is_pinned: bool) -> Iterator[dict[str, Tensor]]:
    """From that step on. Each loader process is sent the source's settings, and opens data and assets itself."""
    loader = DataLoader(
        _Batches(source),
        batch_size=None,
        sampler=count(step),
        num_workers=loaders,
        pin_memory=is_pinned,
        in_order=source.recipe.replay == 1,
        # A process that is not forked would otherwise start OpenCV's pool, with a thread for each core.
        worker_init_fn=_use_one_thread,
    )
    return iter(loader)


def _use_one_thread(_: int) -> None:
    cv2.setNumThreads(0)


class _Batches(Dataset[Batch]):
    def __init__(self, source: BatchSource) -> None:
        self._source = source

    def __getitem__(self, step: int) -> Batch:
        return self._source.batch(0, step)


class _Recording:
    """Keeps each validation in the run's folder, in place of MLflow."""

    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._folder, self.progress, self._reporter = files.join(run.folder, "validation"), reporter.progress, reporter

    def validated(self, step: int, scores: dict[str, float], picture: Image.Image) -> None:
        drawing.save(picture, files.join(self._folder, f"{step:08d}.jpg"))
        files.write_bytes(files.join(self._folder, f"{step:08d}.json"), json.dumps(scores, indent=2).encode())
        self._reporter.validated(step, scores, picture)
