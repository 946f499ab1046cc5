import subprocess
import sys
import time
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
import safetensors.numpy
import torch

from spotting import SpotError, Spotter
from spotting.data.shards import Shards
from spotting.io import files
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.training.feed import feed
from spotting.training.local import train_locally
from spotting.training.run import Run
from spotting.training.start import starting_network
from spotting.training.state import TrainingState
from spotting_jobs.recipe_files import load_recipe
from tests import helpers
from tests.helpers import Recorder, tiny_recipe


def open_run(recipe, shards, storage, name=None, start=None):
    return Run.open(recipe, [shards], start, name, str(storage))


def test_a_batch_is_a_function_of_rank_and_step(shards, tmp_path):
    source = open_run(tiny_recipe(), shards, tmp_path).batches()
    first = source.batch(0, 5)
    assert all(np.array_equal(first[name], part, equal_nan=True) for name, part in source.batch(0, 5).items())
    assert not any(np.array_equal(first["images"], source.batch(*other)["images"]) for other in ((1, 5), (0, 6)))


def test_training_never_sees_test_or_held_out_rows(tmp_path):
    helpers.write_shards(tmp_path, train=60, test=8)
    opened = Shards.open(str(tmp_path))
    held_out = {row["id"] for row in opened.validation_rows()}
    drawn = {row["id"] for row in opened.for_training().draw(np.random.default_rng(0), 1500)}
    assert 2 <= len(held_out) <= 12
    assert drawn == {f"train/{number}.jpg" for number in range(60)} - held_out


def test_test_rows_alone_are_refused(tmp_path):
    helpers.write_shards(tmp_path, test=2)
    with pytest.raises(SpotError, match="no train"):
        open_run(tiny_recipe(), str(tmp_path), tmp_path)


def test_a_resumed_run_equals_an_unbroken_one(shards, tmp_path):
    whole, broken = (open_run(tiny_recipe(), shards, tmp_path, name) for name in ("whole", "broken"))
    train_locally(whole, Recorder())
    for _ in range(4):
        assert not broken.is_finished
        train_locally(broken, Recorder(), pause_after=1e-9)
    assert broken.is_finished
    first, second = (safetensors.numpy.load_file(run.checkpoint) for run in (whole, broken))
    assert [name for name in first if not np.array_equal(first[name], second[name])] == ["seconds"]


def test_a_run_keeps_to_its_minutes_and_gives_a_model(shards, tmp_path):
    run, recorder = open_run(tiny_recipe(steps=0, minutes=0.02), shards, tmp_path), Recorder()
    train_locally(run, recorder)
    assert run.notes()["seconds"] >= 1.2 and run.notes()["steps"] == recorder.reports[-1][0]
    assert "val/end_to_end_hmean" in recorder.validations[-1][1]
    assert Spotter.load(run.model, device="cpu").read(helpers.numbered_sign(0)[0]).width == 400


def test_the_name_follows_what_is_learned(shards, tmp_path):
    recipe = tiny_recipe()
    name = open_run(recipe, shards, tmp_path).name
    assert open_run(recipe, shards, tmp_path).name == name
    assert open_run(replace(recipe, seed=1), shards, tmp_path).name != name
    assert open_run(recipe, shards, tmp_path, start=ModelFolder.find("glass-fast")).name != name
    with pytest.raises(SpotError, match="exists with another seed"):
        open_run(replace(recipe, seed=1), shards, tmp_path, name)


def test_a_diverging_run_stops_without_a_model(shards, tmp_path):
    run = open_run(tiny_recipe(learning_rate=1e30), shards, tmp_path)
    with pytest.raises(SpotError, match="stopped being finite"):
        train_locally(run, Recorder())
    assert not run.is_finished and not files.exists(run.checkpoint)


def test_the_average_trails_the_weights():
    recipe = tiny_recipe(ema=0.9)
    state = TrainingState(architecture(recipe.model).network(), recipe, torch.device("cpu"))
    state.step, before = 1000, next(state.network.parameters()).detach().clone()
    for weight in state.network.parameters():
        weight.grad = torch.randn_like(weight)
    state.update(0.1)
    after = next(state.network.parameters())
    assert not torch.equal(before, after)
    assert torch.allclose(next(state.average.parameters()), 0.9 * before + 0.1 * after, atol=1e-6)


@pytest.mark.parametrize("replay", [1, 3])
def test_slow_batches_are_replayed_up_to_the_limit(replay):
    def slow():
        for number in count():
            time.sleep(0.02)
            yield {"number": np.array(number)}

    used = [(int(batch["number"]), is_new) for batch, is_new in islice(feed(slow(), torch.device("cpu"), replay), 12)]
    new = [number for number, is_new in used if is_new]
    assert new == list(range(len(new))) and len(new) >= 12 / replay
    assert (len(new) == 12) == (replay == 1)


def test_local_training_needs_neither_ray_nor_mlflow(shards, tmp_path):
    absent = "import sys; sys.modules.update(ray=None, mlflow=None, openvino=None, polars=None, pillow_heif=None)"
    small = [f"--set={change}" for change in ("model.width=0.25", "image_size=128", "export=false")]
    command = [
        "train",
        "glass-fast",
        "--local",
        "--steps",
        "2",
        *small,
        "--storage",
        tmp_path,
        "--data",
        shards,
        shards,
    ]
    program = f"{absent}; from spotting_jobs.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ModelFolder.find(done.stdout.split()[-1]).config.width == 0.25


def test_fine_tuning_learns_new_characters_and_keeps_what_it_knew(tmp_path, spotter):
    def relabelled(text):
        picture, [label] = helpers.sign({(200, 100): "MARKET"})
        return picture, [replace(label, text=text)]

    helpers.write_signs(tmp_path, "train", map(relabelled, ["MÄRKET", "皖A", "", "a" * 42, "zzzzzzzzzzzzzzzzzzzzzzzz"]))
    helpers.write_signs(tmp_path, "test", [relabelled("Ω")])
    shipped, recipe = ModelFolder.find("glass-fast"), tiny_recipe(rendered_share=0, image_size=256, learning_rate=1e-5)
    run, recorder = open_run(recipe, str(tmp_path), tmp_path, start=shipped), Recorder()
    assert run.recipe.model.charset == f"{shipped.config.charset}Ä皖"
    assert run.unlearnable() == {"empty": 1, "too long": 1}
    assert open_run(recipe, str(tmp_path), tmp_path, start=shipped) == run
    train_locally(run, recorder)
    assert np.isfinite(recorder.reports[-1][1]["loss"])
    street = helpers.numbered_sign(1)[0]
    assert Spotter.load(run.model, device="cpu").read(street).text == spotter.read(street).text == "Bakery\nCoffee"
    before, after = (safetensors.numpy.load_file(one.weights) for one in (shipped, ModelFolder.find(run.model)))
    assert len(after["reader.class_output.bias"]) == len(before["reader.class_output.bias"]) + 2


def test_frozen_and_pretrained_parts_are_those_of_the_named_model(tmp_path):
    model = ModelConfig(architecture="mango-fast")
    recipe = tiny_recipe(
        model=model, pretrained="glass-fast", frozen=("detector", "glyphs.local.0"), mosaic=True, steps=2
    )
    train_locally(run := Run.open(recipe, [], None, None, str(tmp_path)), Recorder())
    source, made = (safetensors.numpy.load_file(ModelFolder.find(one).weights) for one in ("glass-fast", run.model))
    assert all(
        np.array_equal(made[name], source[name])
        for name in source
        if name.startswith("detector.") and "num_" not in name
    )
    assert np.array_equal(made["glyphs.local.0.0.weight"], source["reader.local.0.0.weight"])
    assert not np.array_equal(made["glyphs.local.1.0.weight"], source["reader.local.1.0.weight"])


def test_the_papers_schedule_steps_down():
    recipe = tiny_recipe(learning_rate=1, decay_share=0, drops=(0.4, 0.75))
    assert [recipe.learning_rate_at(share) for share in (0.39, 0.4, 0.8)] == pytest.approx([1, 0.1, 0.01])


@pytest.mark.long
def test_imagenet_weights_fill_the_whole_resnet(tmp_path):
    run = Run.open(load_recipe("mango-r50-pretrain", ["rendered_share=1"]), [], None, None, str(tmp_path))
    norms = [
        part for part in starting_network(run, False).detector.backbone.resnet.modules() if hasattr(part, "running_var")
    ]
    assert len(norms) == 53 and all(norm.running_mean.any() for norm in norms)


def test_words_larger_than_a_view_are_still_learned_as_text(tmp_path):
    helpers.write_signs(tmp_path, "train", [helpers.sign({(600, 400): "MARKET"}, (1200, 800), 150)])
    recipe = tiny_recipe(rendered_share=0, extra_text_share=0, images_per_step=60, image_size=256)
    assert (open_run(recipe, str(tmp_path), tmp_path).batches().batch(0, 0)["words.lengths"] == 6).sum() > 20


def test_a_run_of_the_first_release_keeps_its_name(tmp_path):
    assert (
        Run.open(load_recipe("glass-fast"), [], ModelFolder.find("glass-fast"), None, str(tmp_path)).name
        == "glass-fast-a03dc6fa"
    )
