"""Where a Spotter comes from, what it calls its model, and how it travels."""

import importlib.metadata
import pickle
import shutil
import subprocess
import sys

import pytest

from spotting import SpotError, Spotter
from spotting import spotter as spotter_module
from spotting.models.folder import ModelFolder
from spotting.spotter import model_id
from tests.helpers import environment, sign

SIGN = sign({(200, 60): "EXIT", (200, 140): "2468"})[0]


def test_a_registered_model_comes_from_the_package_that_declares_its_scheme(monkeypatch):
    with pytest.raises(SpotError, match=r"models:/absent@champion: .*absent"):
        Spotter.load("models:/absent@champion")
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda **_: [])
    with pytest.raises(SpotError, match="install the full package"):
        Spotter.load("models:/absent@champion")


def test_a_pickled_spotter_reads_in_a_process_that_cannot_see_its_folder(tmp_path):
    ModelFolder.find("glass-fast").copy_to(str(tmp_path / "model"))
    spotter = Spotter.load(tmp_path / "model", device="cpu", lexicon=["exit"])
    pickled = pickle.dumps((spotter, SIGN))
    shutil.rmtree(tmp_path / "model")
    program = "import pickle, sys; s, image = pickle.load(sys.stdin.buffer); print(s.read(image).text, s.model)"
    said = subprocess.check_output([sys.executable, "-c", program], input=pickled, env=environment(TMPDIR=tmp_path))
    assert said.decode().split() == ["exit", spotter.model]
    assert not list(tmp_path.glob("spot-*"))


def test_a_shipped_model_pickles_small_and_copies_keep_their_own_options(spotter):
    strict = Spotter.load(device="cpu", lexicon=["exit"])
    assert len(pickle.dumps(spotter)) < 100_000
    first, second = (pickle.loads(pickle.dumps(one)) for one in (strict, spotter))
    assert (first.read(SIGN).text, second.read(SIGN)) == ("exit", spotter.read(SIGN))


def test_the_model_of_a_result_follows_the_graphs_and_the_reading_code(spotter, monkeypatch):
    shipped = ModelFolder.find("glass-fast")
    assert spotter.model == model_id(ModelFolder.from_files(shipped.contents()))
    exported_again = ModelFolder.from_files(shipped.contents() | {"detector.onnx": b"other"})
    names = {spotter.model, model_id(exported_again)}
    monkeypatch.setattr(spotter_module, "_reading_code_digest", lambda: b"other")
    names.add(model_id(shipped))
    assert len(names) == 3 and all(name.startswith(f"{shipped.identity}.") for name in names)
