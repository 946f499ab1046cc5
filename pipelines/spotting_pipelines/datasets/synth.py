"""Rendered scenes to shards."""

import hashlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from spotting.data.scenes import shard_row
from spotting.errors import SpotError
from spotting.io import images
from spotting.io.tables import Row
from spotting.synth.assets import Assets
from spotting.synth.renderer import TURNED_SHARE, shared_renderer
from spotting_pipelines.datasets.prepare import check_split
from spotting_pipelines.datasets.shard_writing import PlannedShard, write_shards
from spotting_pipelines.execution.progress import Progress, no_progress

_SHARD_PIXELS = 2**27
_MIN_SIDE, _MAX_SIDE = 64, 4096


def synth(
    out: str,
    count: int,
    *,
    assets: Assets | None = None,
    size: tuple[int, int] = (640, 480),
    seed: int = 0,
    split: str = "train",
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Render `count` scenes of `size` (width, height). Returns the manifest."""
    check_split(split)
    if not all(_MIN_SIDE <= side <= _MAX_SIDE for side in size):
        raise SpotError(f"a scene's width and height must be from {_MIN_SIDE} to {_MAX_SIDE}")
    assets = (assets or Assets()).absolute()
    shared_renderer(assets, TURNED_SHARE)  # Unusable assets fail here, before Ray starts.
    shards = min(count, math.ceil(count * math.prod(size) / _SHARD_PIXELS))
    render = partial(_rows, assets, size, seed, split)
    shares = [range(number, count, shards) for number in range(shards)]
    plan = [PlannedShard(f"{split}-{share.start:05d}.parquet", len(share), partial(render, share)) for share in shares]
    fingerprint = hashlib.sha256(repr((count, assets, size, seed, split)).encode()).hexdigest()
    return write_shards(out, "synth", fingerprint, plan, progress)


def _rows(assets: Assets, size: tuple[int, int], seed: int, split: str, numbers: range) -> Iterator[Row]:
    renderer = shared_renderer(assets, TURNED_SHARE)
    for number in numbers:
        # The split is part of the seed, so that a test set never repeats a training set's scenes.
        rng = np.random.default_rng([seed, number, *split.encode()])
        scene = renderer.render(rng, *size).with_cut_words_ignored()
        id = f"{split}-{seed}-{number:08d}.jpg"
        yield shard_row(id, "synth", split, images.encode(scene.image), scene.labels, size)
