"""These need a GPU, and neither Ray nor OpenVINO."""

import numpy as np
import pytest
import torch

from spotting import Spotter
from spotting.io import images
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.synth.renderer import Renderer
from spotting.training.local import train_locally
from spotting.training.run import Run
from tests.helpers import Recorder, tiny_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize(("name", "least"), [("glass-fast", 0.98), ("mango-fast", 0.95)])
def test_the_gpu_gives_the_cpus_words(name, least):
    contents = ModelFolder.find(name).contents()
    weights_only = ModelFolder.from_files({file: part for file, part in contents.items() if not file.endswith(".onnx")})
    renderer = Renderer()
    scenes = [images.encode(renderer.render(np.random.default_rng(seed), 640, 480).image) for seed in range(12)]
    on_cpu, on_gpu = (
        {(index, word.text) for index, result in enumerate(spotter.read_many(scenes)) for word in result.words}
        for spotter in (Spotter.load(weights_only.path, device=device) for device in ("cpu", "cuda"))
    )
    assert len(on_cpu & on_gpu) >= least * max(len(on_cpu), len(on_gpu)) > 100


@pytest.mark.parametrize("name", ["glass-fast", "glass-r50", "mango-r50", "mango-fast", "mango-plate"])
def test_training_resumes_on_the_gpu(name, shards, tmp_path):
    recipe = tiny_recipe(model=ModelConfig(architecture=name, width=0.25))
    run, recorder = Run.open(recipe, [shards], None, None, str(tmp_path)), Recorder()
    train_locally(run, recorder, pause_after=1e-9)
    train_locally(run, recorder)
    assert run.notes()["steps"] == 4 and np.isfinite(recorder.reports[-1][1]["loss"])
