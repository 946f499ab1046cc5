"""The GPU's way of reading, on CPU tensors."""

import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spotting import RotatedBox, Spotter
from spotting.geometry import outlines, resampling
from spotting.inference.torch_engine import TorchEngine
from spotting.io import images
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.models.network import fold_norms, load_network, save_network
from spotting.synth.renderer import Renderer
from tests.helpers import eventually, sign


def resident(name, half=None):
    folder = ModelFolder.find(name)
    engine = TorchEngine.load(folder, "cpu", is_resident=True, half=half)
    return Spotter(folder.config, name, lambda _: engine, threads=4)


@pytest.mark.parametrize(("name", "least"), [("glass-fast", 0.98), ("mango-fast", 0.95)])
def test_it_gives_the_words_of_the_cpus_way(name, least):
    folder = ModelFolder.find(name)
    usual = Spotter(folder.config, name, lambda _: TorchEngine(load_network(folder)))
    renderer = Renderer(turned_share=0.2)
    scenes = [images.encode(renderer.render(np.random.default_rng(seed), 640, 480).image) for seed in range(16)]
    ours, theirs = (
        {(index, word.text) for index, result in enumerate(spotter.read_many(scenes)) for word in result.words}
        for spotter in (resident(name), usual)
    )
    assert 2 * len(ours & theirs) >= least * (len(ours) + len(theirs)) > 200


@pytest.mark.parametrize("name", ["glass-fast", "mango-fast", "mango-plate"])
def test_half_precision_gives_the_same_words(name):
    picture = sign({(100, 40): "A12345"}, (200, 80))[0]
    [single], [half] = (resident(name, kind).read(picture, min_score=0).words for kind in (None, torch.float16))
    assert half.text == single.text and half.score == pytest.approx(single.score, abs=0.02)
    assert half.box == pytest.approx(single.box, abs=0.3)


@pytest.mark.parametrize("name", ["glass-fast", "glass-r50", "mango-r50", "mango-fast", "mango-plate"])
def test_folding_norms_changes_no_output(name):
    torch.manual_seed(0)
    config, calls = ModelConfig(architecture=name, width=0.125), []
    network = architecture(config).network().eval()
    for norm in (one for one in network.modules() if isinstance(one, torch.nn.BatchNorm2d)):
        for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
            values.uniform_(0.5, 1)
    folded = fold_norms(copy.deepcopy(network))
    for child, part in network.named_children():
        part.register_forward_hook(lambda _, inputs, outputs, child=child: calls.append((child, inputs, outputs)))
    Spotter(config, name, lambda _: TorchEngine(network)).read(np.asarray(sign({(48, 32): "AB"}, (96, 64))[0]))
    assert calls and len(folded.state_dict()) < len(network.state_dict())
    with torch.inference_mode():
        for child, inputs, outputs in calls:
            torch.testing.assert_close(folded.get_submodule(child)(*inputs), outputs, atol=1e-3, rtol=1e-3)


def test_it_reads_turned_long_and_damaged_files_as_the_cpu_does():
    picture, tags = sign({(200, 100): "MARKET"})[0], Image.Exif()
    tags[274] = 6
    picture.rotate(90, expand=True).save(turned := io.BytesIO(), "JPEG", exif=tags)
    long = sign({(100, 60): "EXIT", (2900, 60): "OPEN"}, (3001, 121), 30)[0]
    plain = images.encode(np.asarray(picture))
    results = list(resident("glass-fast").read_many([plain, turned.getvalue(), long, plain[:1500]]))
    assert [(one.text, one.width) for one in results] == [("MARKET", 400)] * 2 + [("EXIT\nOPEN", 3001), ("", None)]
    assert "damaged" in results[3].error


def test_calls_that_wait_together_share_a_batch_by_size():
    network, batches, release = load_network(ModelFolder.find("glass-fast")), [], threading.Event()
    network.detector.register_forward_pre_hook(
        lambda _, inputs: (release.wait(), batches.append(inputs[0].shape[:2]))[1]
    )
    engine, rng = TorchEngine(network, is_resident=True), np.random.default_rng(0)
    pictures = [rng.integers(0, 255, (1, side, 64, 3), np.uint8) for side in (32, 64, 96, 64, 64)]
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(engine.run, "detector", pictures[0])]
        eventually(lambda: engine._running.locked() and not engine._waiting, 10)
        calls += [pool.submit(engine.run, "detector", picture) for picture in pictures[1:]]
        eventually(lambda: len(engine._waiting) == 4, 10)
        release.set()
    assert sorted(batches) == [(1, 32), (1, 96), (3, 64)]
    for picture, call in zip(pictures, calls, strict=True):
        fields, features = call.result()
        assert isinstance(features, torch.Tensor) and np.allclose(fields, engine.run("detector", picture)[0], atol=1e-3)


@given(st.floats(8, 150), st.floats(-180, 180), st.floats(0.2, 1.9))
def test_tensors_are_resampled_as_arrays_are(height, angle, scale):
    image = resampling.resized(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8), 401, 333)
    region, size = (
        outlines.from_polygons([RotatedBox(200, 160, 2 * height, height, angle).corners()]),
        round(300 * scale),
    )
    for resample in (
        lambda one: resampling.straightened(one, region, 32, 128),
        lambda one: resampling.resized(one, size, size),
    ):
        assert np.abs(resample(torch.from_numpy(image)).numpy() - resample(image).astype(float)).mean() < 1


@pytest.mark.parametrize("name", ["glass-r50", "mango-r50"])
def test_the_full_size_models_reach_their_readers_in_bfloat16(name):
    torch.manual_seed(0)
    network = architecture(config := ModelConfig(architecture=name, width=0.125)).network()
    if name == "mango-r50":
        network.detector.line_output.bias.data[0] = 3
    decoder = network.decoder if name == "mango-r50" else network.recognizer.decoder
    decoder.class_output.bias.data[1 + config.charset.index("A")] = 50
    engine = TorchEngine.load(save_network(network, config), "cpu", half=torch.bfloat16)
    words = Spotter(config, name, lambda _: engine).read(np.zeros((64, 96, 3), np.uint8), min_score=0, size=96).words
    assert words and all(set(word.text) == {"A"} for word in words)
