"""The papers' recipes at a reduced size, from the datasets' own formats to a served model."""

import json

import httpx
import numpy as np
import pytest
import scipy.io

from spotting.io import images
from spotting.training.run import Run
from spotting_jobs.recipe_files import load_recipe
from spotting_pipelines.datasets.prepare import prepare
from spotting_pipelines.scoring.score import score
from spotting_pipelines.serving.serve import serving
from spotting_pipelines.tracking.registry import find_model
from spotting_pipelines.training.train import train
from tests.helpers import Recorder, free_port, numbered_sign

pytestmark = pytest.mark.long
SMALL = ["model.width=0.125", 'pretrained=""', "image_size=256", "words_per_step=6", "steps=3", "validations=1"]
STAGES = [["glass-r50-pretrain", "glass-r50", "glass-r50-textocr"], ["mango-r50-pretrain", "mango-r50"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Six signs in SynthText's and in TextOCR's layout, and the shards of each."""
    folder = tmp_path_factory.mktemp("stand-ins")
    (pictures := folder / "source/train_images").mkdir(parents=True)
    cells = {name: np.empty((1, 6), object) for name in ("imnames", "txt", "wordBB", "charBB")}
    listed, annotations = {}, {}
    for number in range(6):
        picture, labels = numbered_sign(number)
        picture.save(pictures / f"sign_{number}.jpg")
        name = f"sign_{number}"
        cells["imnames"][0, number] = f"train_images/{name}.jpg"
        cells["txt"][0, number] = np.array([label.text for label in labels])
        cells["wordBB"][0, number] = np.array([label.polygon for label in labels]).T
        cells["charBB"][0, number] = np.concatenate([label.chars for label in labels]).T
        listed[name] = {"id": name, "set": "train", "file_name": f"train/{name}.jpg", "width": 400, "height": 200}
        for label in labels:
            points = label.polygon.ravel().tolist()
            annotations[f"{name}_{label.text}"] = {"image_id": name, "utf8_string": label.text, "points": points}
    scipy.io.savemat(folder / "source/gt.mat", cells)
    (folder / "source/TextOCR_0.1_train.json").write_text(json.dumps({"imgs": listed, "anns": annotations}))
    for format in ("synthtext", "textocr"):
        assert prepare(format, str(folder / "source"), str(folder / format), split="train")["words"] == 12
    return folder


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("stages", STAGES, ids=["glass", "mango"])
def test_each_stage_trains_on_two_workers_and_the_last_scores_and_serves(stages, folder, tmp_path):
    start, data = None, [str(folder / "synthtext")]
    for name in stages:
        run, recorder = Run.open(load_recipe(name, SMALL), data, start, None, str(tmp_path)), Recorder()
        model = train(run, recorder, workers=2)
        assert recorder.reports[-1][0] == 3 and recorder.reports[-1][1]["loss/text"] > 0
        if name.startswith("mango"):
            assert (recorder.reports[-1][1]["loss/characters"] > 0) == (start is None)
        start, data = start or find_model(model), [str(folder / "synthtext"), str(folder / "textocr")]
    scored = score(str(folder / "source/train_images"), str(tmp_path / "out"), model)
    assert (scored.read, scored.errors) == (6, 0)
    with serving(model, port=free_port()) as url:
        reply = httpx.post(f"{url}/v1/read", content=images.encode(np.asarray(numbered_sign(0)[0])), timeout=120)
    assert (reply.status_code, reply.json()["model"]) == (200, scored.model)
