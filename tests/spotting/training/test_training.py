import os
import pickle
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from spotting import SpotError, Spotter
from spotting.data.shards import Shards
from spotting.io import files
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.synth.assets import Assets
from spotting.synth.fonts import FontLibrary
from spotting.training.batches import BatchSource
from spotting.training.budget import Budget
from spotting.training.feed import feed
from spotting.training.local import loaded_batches, train_locally
from spotting.training.new_classes import moved_rows
from spotting.training.run import Run
from spotting.training.start import starting_network
from spotting.training.state import TrainingState
from spotting_jobs.recipe_files import load_recipe
from tests import helpers
from tests.helpers import Recorder, tiny_recipe

CLOCKS = {"seconds", "wall_seconds", "saved_at"}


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


@pytest.mark.parametrize("is_fine_tune", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(shards, tmp_path, is_fine_tune):
    start = helpers.untrained(ModelConfig(width=0.25)) if is_fine_tune else None
    whole, broken = (open_run(tiny_recipe(), shards, tmp_path, name, start) for name in ("whole", "broken"))
    train_locally(whole, Recorder())
    for _ in range(4):
        assert not broken.is_finished
        train_locally(broken, Recorder(), pause_after=1e-9)
    assert broken.is_finished
    first, second = (safetensors.numpy.load_file(run.checkpoint) for run in (whole, broken))
    assert {name for name in first if not np.array_equal(first[name], second[name])} == CLOCKS


def test_a_run_keeps_to_its_minutes_and_gives_a_model(shards, tmp_path):
    run, recorder = open_run(tiny_recipe(steps=0, minutes=0.02), shards, tmp_path), Recorder()
    train_locally(run, recorder)
    assert time.time() - run.opened_at >= 1.2 and run.notes()["steps"] == recorder.reports[-1][0]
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


@pytest.mark.parametrize("validation_seconds", [0, 10, 40])
def test_minutes_cover_start_up_validation_and_export(monkeypatch, validation_seconds):
    now = 20.0  # spent on starting
    monkeypatch.setattr(time, "time", lambda: now)
    state = SimpleNamespace(step=0, seconds=0.0, wall_seconds=0.0, saved_at=0.0)
    budget = Budget(tiny_recipe(steps=0, minutes=5, validations=5), state, 0, validation_seconds)
    budget.closing_seconds, progress, validations = 15, 0, 1
    while progress < 1:
        now, state.seconds, earlier = now + 1, state.seconds + 1, progress
        if budget.is_validation_due(earlier, progress := budget.progress()):
            now, validations = now + validation_seconds, validations + 1
    assert now + validation_seconds + 15 == pytest.approx(300, abs=1)
    assert validations == (1 if validation_seconds == 40 else 5)


class _Where(BatchSource):
    def batch(self, rank, step):
        return super().batch(rank, step) | {"process": np.array(os.getpid())}


def test_loader_processes_give_the_same_batches_and_are_sent_no_assets(shards, tmp_path):
    (backgrounds := tmp_path / "backgrounds").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (384, 384, 3), np.uint8)
    (backgrounds / "noise.png").write_bytes(helpers.images.encode(noise, "PNG"))
    run = open_run(tiny_recipe(assets=Assets(backgrounds=(str(backgrounds),))), shards, tmp_path)
    source = _Where(run.recipe, run.batches().data)
    expected = [source.batch(0, step) for step in range(3, 7)]
    # Even after it has made batches, all that a loader is sent is settings and paths.
    assert len(pickle.dumps(source)) < 5000
    loaded = list(islice(loaded_batches(source, 3, 2, False), 4))
    assert len({int(batch["process"]) for batch in loaded} - {os.getpid()}) == 2
    for batch, own in zip(loaded, expected, strict=True):
        assert all(np.array_equal(batch[name], own[name], equal_nan=True) for name in own.keys() - {"process"})


@pytest.mark.parametrize("part", ["detector", "reader", "cjk_reader"])
def test_only_the_part_that_learns_changes(shards, tmp_path, part):
    model = ModelConfig(width=0.125, charset="<alphabets>", cjk_charset="<cjk>")
    run = open_run(tiny_recipe(model=model, learns=part, steps=2, validation_images=1), shards, tmp_path)
    assert ("crops" in run.batches().batch(0, 0)) == (part != "detector")
    before = starting_network(run, False).state_dict()
    train_locally(run, Recorder())
    after = safetensors.torch.load_file(run.checkpoint)
    changed = {name for name, tensor in before.items() if not torch.equal(tensor, after[f"network.{name}"])}
    assert {name.partition(".")[0] for name in changed} == {part}


def test_a_borrowed_part_is_that_of_the_named_model(tmp_path):
    recipe = tiny_recipe(model=ModelConfig(), borrowed=("detector=glass-fast",))
    made = starting_network(Run.open(recipe, [], None, None, str(tmp_path)), False).state_dict()
    source = safetensors.torch.load_file(ModelFolder.find("glass-fast").weights)
    assert torch.equal(made["detector.stem.0.weight"], source["detector.stem.0.weight"].float())
    assert not torch.equal(made["reader.local.0.0.weight"], source["reader.local.0.0.weight"].float())


def test_known_classes_keep_their_rows_and_an_accented_letter_starts_near_its_base():
    torch.manual_seed(0)
    weight, bias = torch.randn(4, 64), torch.zeros(4)
    new_weight, new_bias = moved_rows(weight, bias, "abe", "ebéж", FontLibrary())
    assert torch.equal(new_weight[:3], weight[[0, 3, 2]]) and (new_bias[3:] < 0).all()
    assert torch.cdist(new_weight[3:4], weight).argmin() == 3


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


def test_imagenet_weights_may_come_from_a_file(tmp_path):
    copy = tmp_path / "resnet.safetensors"
    recipe = load_recipe("glass-r50-pretrain", ["rendered_share=1", "model.width=0.03", f"pretrained={copy}"])
    run = Run.open(recipe, [], None, None, str(tmp_path))
    with pytest.raises(SpotError, match=r"resnet\.safetensors: cannot be read"):
        starting_network(run, False)
    copy.write_text("<html>")
    with pytest.raises(SpotError, match=r"resnet\.safetensors: cannot be read"):
        starting_network(run, False)
    safetensors.torch.save_file({"bn1.running_mean": torch.full((64,), 3.0).half()}, copy)
    assert starting_network(run, False).backbone.resnet.bn1.running_mean.tolist() == [3] * 64


def test_words_larger_than_a_view_are_still_learned_as_text(tmp_path):
    helpers.write_signs(tmp_path, "train", [helpers.sign({(600, 400): "MARKET"}, (1200, 800), 150)])
    recipe = tiny_recipe(rendered_share=0, extra_text_share=0, images_per_step=60, image_size=256)
    assert (open_run(recipe, str(tmp_path), tmp_path).batches().batch(0, 0)["words.lengths"] == 6).sum() > 20


def test_a_run_of_the_first_release_keeps_its_name(tmp_path):
    assert Run.open(load_recipe("glass-fast"), [], None, None, str(tmp_path)).name == "glass-fast-94f0d361"
