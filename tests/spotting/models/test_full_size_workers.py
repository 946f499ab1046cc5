"""The full-size models learn the same however the images of a step are shared among workers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from spotting.data.scenes import Scene
from spotting.models import architecture, augmentation
from spotting.models.config import ModelConfig
from spotting.training.state import TrainingState
from tests import helpers

pytestmark = pytest.mark.long
NAMES = ["glass-r50", "mango-r50"]


class SameDraws:
    """A generator whose draws do not depend on what was drawn before."""

    def __getattr__(self, name):
        return getattr(np.random.default_rng(0), name)


def learned(name: str, images: list[int]) -> dict[str, torch.Tensor]:
    """How two steps on those of two unlike images change each weight and statistic."""
    light, words = helpers.sign({(64, 30): "AB1", (50, 90): "Exit"}, (128, 128), 24)
    dark, word = helpers.sign({(64, 64): "Z"}, (128, 128))
    # Without grain, rounding alone would decide the ties in max pooling.
    grain = np.random.default_rng(0).integers(40, size=(128, 128, 3), dtype=np.uint8)
    scenes = [Scene(np.array(light) // 5 * 4 + grain, words), Scene(100 - np.array(dark) // 3 + grain, word)]
    torch.manual_seed(0)
    model = architecture(config := ModelConfig(architecture=name, width=0.06, grid=8))
    state = TrainingState(
        model.network(), helpers.tiny_recipe(model=config, optimizer="sgd", precision="fp32"), torch.device("cpu")
    )
    network = DistributedDataParallel(state.network) if dist.is_initialized() else state.network
    before = {key: tensor.clone() for key, tensor in state.network.state_dict().items()}
    own = [scenes[image] for image in images]
    batch = model.targets(own, SameDraws()) | {"images": np.stack([scene.image for scene in own])}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(augmentation, "recoloured", lambda pictures, _: pictures.float())
        for _ in range(2):
            losses = network({key: torch.as_tensor(part) for key, part in batch.items()}, 4 * len(own), SameDraws())
            sum(losses.values()).backward()
            state.update(0.001)
    return {key: (tensor - before[key]).float().contiguous() for key, tensor in state.network.state_dict().items()}


def worker(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    for name in NAMES:
        safetensors.torch.save_file(learned(name, [rank]), f"{folder}/{name}.{rank}")


def test_two_workers_with_one_image_each_learn_like_one_worker_with_two(tmp_path):
    program = "import sys, tests.spotting.models.test_full_size_workers as t; t.worker(int(sys.argv[1]), sys.argv[2])"
    root, loopback = Path(__file__).parents[3], helpers.environment(GLOO_SOCKET_IFNAME="lo")
    workers = [
        subprocess.Popen([sys.executable, "-c", program, rank, tmp_path], cwd=root, env=loopback) for rank in "01"
    ]
    try:
        assert [one.wait(240) for one in workers] == [0, 0]
    finally:
        for one in workers:
            one.kill()
    for name in NAMES:
        alone, shared = learned(name, [0, 1]), safetensors.torch.load_file(tmp_path / f"{name}.0")
        for ending in ("weight", "bias", "running_mean", "running_var"):
            change, same = (
                torch.cat([one[key].flatten() for key in alone if key.endswith(ending)]) for one in (alone, shared)
            )
            # Rounding alone, with the images in the other order, moves glass-r50 by 0.7%.
            assert (change - same).norm() < 0.03 * change.norm(), (name, ending)


@pytest.mark.parametrize("name", NAMES)
def test_a_worker_without_words_still_gives_every_weight_a_gradient(name):
    model, rng = architecture(ModelConfig(architecture=name, width=0.03, grid=8)), np.random.default_rng(0)
    network, blank = model.network(), np.zeros((1, 64, 64, 3), np.uint8)
    batch = model.targets([Scene(blank[0], [])], rng) | {"images": blank}
    losses = network({key: torch.as_tensor(part) for key, part in batch.items()}, 4, rng)
    sum(losses.values()).backward()
    assert losses["text"] == 0 and all(weight.grad.isfinite().all() for weight in network.parameters())
