"""glass-r50 and mango-r50 as release 0.3.0 stored them. That release's own source, from the history, makes them."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from spotting import Spotter
from spotting.inference.torch_engine import TorchEngine
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.models.network import load_network, save_network
from spotting.training.local import train_locally
from spotting.training.run import Run
from tests.helpers import Recorder, sign, tiny_recipe

NAMES = ["glass-r50", "mango-r50"]
RELEASED = """
import json, sys, unittest.mock, numpy, torch
from spotting import Spotter
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.network import load_network, save_network
from spotting.runtime.torch_engine import TorchEngine
from spotting.training.local import train_locally
from spotting.training.recipe import Recipe
from spotting.training.run import Run

for name in sys.argv[1:]:
    torch.manual_seed(0)
    network = architecture(config := ModelConfig(architecture=name, width=0.03, max_length=4)).network()
    if name == "mango-r50":
        network.detector.fields_output.bias.data[0] = 3
    (folder := save_network(network, config)).copy_to(name)
    spotter = Spotter(config, name, lambda _: TorchEngine(load_network(folder)))
    words = spotter.read(numpy.load("picture.npy"), min_score=0, size=96).words
    json.dump([[word.text, word.score, *word.box] for word in words], open(f"{name}.json", "w"))

    small = dict(steps=2, images_per_step=2, words_per_step=4, image_size=128, validations=1, export=False)
    run = Run.open(Recipe(name=name, model=config, **small), [], None, None, ".")
    train_locally(run, unittest.mock.Mock(), pause_after=1e-9)
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", "--output", folder / "source.tar", "cb0effa", "spotting", ":!spotting/weights"]
    if subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(folder / "source.tar") as archive:
        archive.extractall(folder, filter="data")
    np.save(folder / "picture.npy", np.asarray(sign({(48, 32): "AB"}, (96, 64))[0]))
    subprocess.run([sys.executable, "-c", RELEASED, *NAMES], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_model_reads_the_same_and_can_be_saved_again(name, released):
    folder, expected = ModelFolder.find(str(released / name)), json.loads((released / f"{name}.json").read_text())
    again = save_network(load_network(folder), folder.config)
    spotter = Spotter(again.config, name, lambda _: TorchEngine(load_network(again)))
    words = spotter.read(np.load(released / "picture.npy"), min_score=0, size=96).words
    words, expected = sorted(words, key=lambda word: word.box), sorted(expected, key=lambda row: row[2:])
    assert expected
    for word, (text, *figures) in zip(words, expected, strict=True):
        assert word.text == text and [word.score, *word.box] == pytest.approx(figures, abs=0.02)


@pytest.mark.parametrize("name", NAMES)
def test_a_paused_run_is_found_and_finishes_with_its_own_layers(name, released):
    recipe = tiny_recipe(name=name, model=ModelConfig(architecture=name, width=0.03, max_length=4), steps=2)
    run = Run.open(recipe, [], None, None, str(released))
    assert Path(run.checkpoint).exists()
    train_locally(run, Recorder())
    assert ModelFolder.find(run.model).config.revision == 1 and run.notes()["steps"] == 2
    assert Run.open(recipe, [], None, f"new-{name}", str(released)).recipe.model.revision == 2
