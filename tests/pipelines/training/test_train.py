import base64
import json
import subprocess
import sys

import httpx
import mlflow
import numpy as np
import pandas as pd
import pytest

from spotting import SpotError, Spotter
from spotting.io import images
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.training.run import Run
from spotting_pipelines.evaluation.evaluate import evaluate
from spotting_pipelines.execution import cluster
from spotting_pipelines.scoring.score import score
from spotting_pipelines.serving.serve import serving
from spotting_pipelines.tracking import tracking
from spotting_pipelines.tracking.registration import register
from spotting_pipelines.tracking.registry import find_model, list_models
from spotting_pipelines.training.train import train
from spotting_pipelines.training.worker import Shares, batches_from
from tests.helpers import Recorder, free_port, numbered_sign, stored_at, tiny_recipe


def test_ray_data_gives_the_batches_of_the_plain_function(shards, tmp_path):
    cluster.connect()
    source = Run.open(tiny_recipe(), [shards], None, None, str(tmp_path)).batches()
    stream = batches_from(source, 1, 7, Shares(1, 1, 2, 0.5))
    for step, batch in zip(range(7, 13), stream, strict=False):
        assert all(np.array_equal(batch[name], part, equal_nan=True) for name, part in source.batch(1, step).items())
    stream.close()


@pytest.mark.long
def test_two_workers_pause_resume_log_and_register_once(shards, bucket):
    run, recorder = Run.open(tiny_recipe(name="paused", steps=5), [shards], None, None, bucket), Recorder()
    assert train(run, recorder, workers=2, pause_after=1e-9) is None
    assert train(run, recorder, workers=2) == "models:/paused/1"
    assert train(run, recorder, workers=2) == "models:/paused/1"
    assert [(row["version"], row["aliases"]) for row in list_models() if row["name"] == "paused"] == [
        (1, ["candidate"])
    ]
    assert find_model("models:/paused@candidate").identity == ModelFolder.find(run.model).identity

    client = tracking.connect()
    [record] = client.search_runs([tracking.experiment_id(client)], f"run_name = '{run.name}'")
    assert (record.info.status, record.data.params["model.width"]) == ("FINISHED", "0.25")
    assert {"loss", "loss/text", "speed/images_per_second", "val/end_to_end_hmean"} <= set(record.data.metrics)
    assert [used.dataset.digest for used in record.inputs.dataset_inputs] == [run.data[0].identity]
    assert [item.path for item in client.list_artifacts(record.info.run_id, "predictions")] == [
        "predictions/step-00000005.jpg"
    ]
    assert recorder.reports[-1][0] == 5


def test_a_registered_model_reads_as_the_spotter_does(shards, tmp_path, spotter):
    run = Run.open(tiny_recipe(name="copied"), [shards], None, None, str(tmp_path))
    ModelFolder.find("glass-fast").copy_to(run.model)
    run.note(scores={})
    uri = register(run, tracking.TrackedRun(run))
    content = images.encode(np.asarray(numbered_sign(0)[0]))
    expected = spotter.read(content)
    assert expected.words and Spotter.load(uri, device="cpu").read(content) == expected

    model = mlflow.pyfunc.load_model(stored_at(uri))
    assert model.metadata.signature.inputs.input_names() == ["image"]
    good, bad = model.predict(pd.DataFrame({"image": [content, b"no image"]})).to_dict("records")
    assert good["words"] == expected.to_row()["words"] and "not an image" in bad["error"]
    as_served = pd.DataFrame({"image": [base64.b64encode(content).decode()]})
    assert model.unwrap_python_model().predict(None, as_served)["text"][0] == expected.text


def test_an_unknown_registered_model_is_one_line():
    with pytest.raises(SpotError, match="models:/nothing@live"):
        find_model("models:/nothing@live")


@pytest.mark.long
def test_a_diverging_run_and_an_impossible_request_end_with_their_reasons(shards, tmp_path):
    run = Run.open(tiny_recipe(learning_rate=1e30), [shards], None, None, str(tmp_path))
    with pytest.raises(SpotError, match="needs 250 CPU, and can never run"):
        train(run, Recorder(), workers=1000)
    with pytest.raises(SpotError, match="stopped being finite"):
        train(run, Recorder())


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_registered_model_gives_the_same_words_in_a_new_environment(tmp_path, spotter):
    run = Run.open(tiny_recipe(name="travelled"), [], None, None, str(tmp_path))
    ModelFolder.find("glass-fast").copy_to(run.model)
    run.note(scores={})
    model = mlflow.artifacts.download_artifacts(stored_at(register(run, tracking.TrackedRun(run))), dst_path=tmp_path)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", "-r", f"{model}/requirements.txt"], check=True)
    program = (
        "import json, sys, mlflow, pandas; images = pandas.DataFrame({'image': [sys.stdin.buffer.read()]}); "
        "print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(images)['words'][0]))"
    )
    content = images.encode(np.asarray(numbered_sign(0)[0]))
    words = subprocess.check_output([tmp_path / "venv/bin/python", "-I", "-c", program, model], input=content)
    assert json.loads(words) == spotter.read(content).to_row()["words"] != []


@pytest.mark.long
@pytest.mark.parametrize("name", ["glass-r50", "mango-r50", "mango-fast", "mango-plate"])
def test_each_architecture_goes_through_every_pipeline(name, shards, tmp_path):
    recipe = tiny_recipe(name=name, model=ModelConfig(architecture=name, width=0.125), steps=2)
    model = train(Run.open(recipe, [shards], None, None, str(tmp_path)), Recorder())
    assert evaluate(shards, model)["images"] == 4
    scored = score(f"{shards}/test.parquet", str(tmp_path / "out"), model)
    assert (scored.read, scored.errors) == (4, 0) and scored.model.startswith(name)
    with serving(model, port=free_port()) as url:
        reply = httpx.post(f"{url}/v1/read", content=images.encode(np.asarray(numbered_sign(0)[0])), timeout=60)
    assert (reply.status_code, reply.json()["model"]) == (200, scored.model)
