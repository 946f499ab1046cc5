"""What holds for each architecture's recipe, at a reduced size."""

import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

from spotting import Spotter
from spotting.data.labels import Label
from spotting.data.scenes import Scene, shard_row
from spotting.data.shards import Shards
from spotting.training import loop
from spotting.training.batches import make_batch
from spotting.training.local import train_locally
from spotting.training.run import Run
from spotting_jobs.recipe_files import load_recipe
from tests import helpers

RECIPES = ["glass-fast", "glass-r50", "mango-r50", "mango-fast", "mango-plate"]
SMALL = ["image_size=128", "images_per_step=2", "words_per_step=4", "export=false", "validations=1", "frozen=[]"]


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[3] / "jobs/spotting_jobs/recipes").glob("*.toml")), ids=str
)
def test_every_shipped_recipe_loads(path):
    assert path.stem.startswith(load_recipe(path.stem).name)
    assert load_recipe(path.stem, ["words_per_step=7"], is_fine_tuning=True).words_per_step == 7


def two_workers(rank: int, folder: str) -> None:
    """Two steps of each recipe. The second worker's images are ignored all over, and then hold no text."""
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    picture, labels = helpers.sign({(64, 64): "AB1"}, (128, 128))
    everywhere = Label("", np.array([[-999.0, -999], [999, -999], [999, 999], [-999, 999]]), ignore=True)
    content, states, load = helpers.images.encode(np.asarray(picture)), [], loop._load_state
    loop._load_state = lambda *arguments: states.append(load(*arguments)) or states[-1]
    for name in RECIPES:
        recipe = load_recipe(name, [*SMALL, "model.width=0.125", "steps=2", "extra_text_share=0", "rendered_share=0.5"])

        def batches(_, recipe=recipe):
            for step in count():
                own = labels if rank == 0 else [] if step else [everywhere]
                batch = make_batch([shard_row("a", "test", "train", content, own, (128, 128))] * 2, [step], recipe)
                assert rank == 0 or not (batch["words.lengths"] > 0).any()
                yield batch

        run = Run.open(recipe, [], None, name, f"{folder}/{rank}")
        loop.train(run, batches, helpers.Recorder(), torch.device("cpu"))
        weights = {key: weight.detach().contiguous() for key, weight in states[-1].network.named_parameters()}
        safetensors.torch.save_file(weights, f"{folder}/{name}.{rank}")


def test_two_workers_keep_the_same_weights_when_one_has_no_words(tmp_path):
    program = "import sys, tests.spotting.training.test_recipes as t; t.two_workers(int(sys.argv[1]), sys.argv[2])"
    root, loopback = Path(__file__).parents[3], helpers.environment(GLOO_SOCKET_IFNAME="lo")
    workers = [
        subprocess.Popen([sys.executable, "-c", program, rank, tmp_path], cwd=root, env=loopback) for rank in "01"
    ]
    try:
        assert [worker.wait(240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for name in RECIPES:
        first, second = (safetensors.torch.load_file(tmp_path / f"{name}.{rank}") for rank in (0, 1))
        assert all(torch.equal(first[key], second[key]) and first[key].isfinite().all() for key in first)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * name.endswith("r50")) for name in RECIPES[1:]]
)
def test_an_untrained_model_reads_any_shape(name, tmp_path):
    run = Run.open(
        load_recipe(name, [*SMALL, "model.width=0.125", "steps=1", "rendered_share=1"]), [], None, None, str(tmp_path)
    )
    train_locally(run, helpers.Recorder())
    spotter = Spotter.load(run.model, device="cpu", min_score=0)
    for shape in ((1, 1), (1, 500), (33, 33), (3000, 40)):
        assert spotter.read(np.zeros((*shape, 3), np.uint8)).width == shape[1]


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", RECIPES)
def test_a_small_model_learns_to_find_and_read_a_few_images(name, tmp_path):
    texts = ["AB12", "EXT7", "K9", "ZH305"]
    signs = [helpers.sign({(160 + 30 * at, 60 + 24 * at): text}, (400, 200), 24) for at, text in enumerate(texts)]
    helpers.write_signs(tmp_path, "train", signs)
    plain = ["rendered_share=0", "extra_text_share=0", "turned_share=0", "learning_rate=3e-3", "decay_share=0.5"]
    plain += [
        "views=crops",
        "optimizer=muon",
        "drops=[]",
        "warmup_share=0.02",
        f"model.width={0.125 if 'r50' in name else 0.25}",
        "images_per_step=4",
        f"steps={ {'mango-r50': 1300, 'mango-fast': 1800}.get(name, 700) }",
    ]
    recipe = load_recipe(name, [*SMALL, *plain, "words_per_step=6", "image_size=192"])
    recipe = replace(recipe, labels="characters")
    run = Run.open(recipe, [str(tmp_path)], None, None, str(tmp_path))
    train_locally(run, helpers.Recorder())
    spotter = Spotter.load(run.model, device="cpu", min_score=0.3)
    scenes = [Scene.from_row(row) for row in Shards.open(str(tmp_path)).split("train").rows()]
    results = [spotter.read(scene.image) for scene in scenes]
    assert [result.text for result in results] == texts
    if not recipe.model.is_one_string:
        centres = [scene.labels[0].polygon.mean(0) for scene in scenes]
        assert np.array([result.words[0].box[:2] for result in results]) == pytest.approx(np.array(centres), abs=6)
