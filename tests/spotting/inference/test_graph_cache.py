import numpy as np
import pytest

from spotting import Spotter
from spotting.inference import graph_cache
from spotting.models.folder import WEIGHTS, ModelFolder
from spotting.models.network import load_network, save_network
from tests.helpers import sign

PICTURE = np.asarray(sign({(110, 50): "Fresh", (260, 50): "Coffee"}, height=16)[0])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOT_HOME", str(tmp_path))
    return tmp_path / "cache"


def words(model="glass-fast"):
    return Spotter.load(model, device="cpu").read(PICTURE).words


def test_kept_and_damaged_graphs_give_the_words_of_fresh_ones(cache):
    fresh, written = words(), {path: path.stat().st_mtime_ns for path in cache.iterdir()}
    assert len(fresh) == 2 and len(written) > 1
    assert words() == fresh and written == {path: path.stat().st_mtime_ns for path in cache.iterdir()}
    for path, kept in zip(written, (1000, None), strict=True):
        content = bytearray(path.read_bytes())
        content[len(content) // 2 : len(content) // 2 + 9999] = bytes(9999)
        path.write_bytes(content[:kept])
    assert words() == fresh


def test_other_weights_under_the_same_graphs_are_not_taken_for_the_old_ones(cache):
    folder = ModelFolder.from_files(ModelFolder.find("glass-fast").contents())
    assert words(folder.path)
    (network := load_network(folder)).detector.fields_output.bias.data.fill_(-99)
    (folder.path / WEIGHTS).write_bytes(save_network(network, folder.config).weights.read_bytes())
    assert words(folder.path) == []


def test_reading_needs_no_folder_to_write_to(cache):
    cache.write_text("a file in the way")
    assert len(words()) == 2


def test_the_oldest_go_when_it_is_full(cache, monkeypatch):
    monkeypatch.setattr(graph_cache, "MOST_BYTES", 250)
    for key in (b"a", b"b", b"c", b"d"):
        graph_cache.cached(key, lambda key=key: key * 100, bytes, bytes)
    assert len(list(cache.iterdir())) == 2
    assert graph_cache.cached(b"d", bytes, bytes, bytes) == b"d" * 100
