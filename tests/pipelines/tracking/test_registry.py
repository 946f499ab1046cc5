import os
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from spotting import SpotError, Spotter
from spotting.models.folder import ModelFolder
from spotting.training.run import Run
from spotting_jobs.recipe_files import load_recipe
from spotting_pipelines.tracking import registry, tracking
from spotting_pipelines.tracking.registration import register
from spotting_pipelines.training.train import train
from tests.helpers import Recorder, environment, sign, stored_at, tiny_recipe


def registered(recipe, folder) -> str:
    run = Run.open(recipe, [], None, None, str(folder))
    ModelFolder.find("glass-fast").copy_to(run.model)
    run.note(scores={})
    return register(run, tracking.TrackedRun(run))


@pytest.fixture(scope="module")
def dotted(tmp_path_factory) -> str:
    folder = tmp_path_factory.mktemp("dotted")
    (folder / "signs.v1.2.toml").write_text("steps = 1")
    return registered(load_recipe(str(folder / "signs.v1.2.toml")), folder)


def test_a_name_with_dots_is_registered_and_mlflows_addresses_are_left_alone(dotted, spotter):
    assert dotted == "models:/signs.v1.2/1"
    for uri in ("models:/signs.v1.2@candidate", "models:/signs.v1.2/latest"):
        assert Spotter.load(uri, device="cpu").model == spotter.model
    assert not {"MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"} & set(os.environ)


def test_a_name_that_the_registry_refuses_is_found_before_training(tmp_path):
    tracking.connect().register_prompt("greeting", "Hello")
    for name, reason in (("greeting", "cannot be registered"), ("x" * 300, "256 characters")):
        run = Run.open(tiny_recipe(name=name), [], None, "refused", str(tmp_path / reason))
        with pytest.raises(SpotError, match=reason):
            train(run, Recorder())


def test_a_registry_apart_from_the_tracking_store_is_followed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/registry.db")
        uri = registered(tiny_recipe(name="apart"), tmp_path)
        assert [row["name"] for row in registry.list_models()] == ["apart"]
        assert registry.find_model(uri).identity == ModelFolder.find("glass-fast").identity
    assert "apart" not in [row["name"] for row in registry.list_models()]


def test_an_evaluation_and_its_model_version_point_at_each_other(dotted):
    figures = {"model_uri": dotted, "data": "abc", "split": "held out", "strings": [], "end_to_end": {"hmean": 50.0}}
    run_id, client = tracking.log_evaluation(figures, "<p>"), tracking.connect()
    [scored] = client.get_run(run_id).inputs.model_inputs
    version = registry.find_version(dotted)
    assert version.tags["evaluation.held-out.abc"] == run_id and version.source == f"models:/{scored.model_id}"
    assert [metric.value for metric in client.get_logged_model(scored.model_id).metrics] == [50.0]


def test_a_registered_model_reads_on_a_gpu_host_without_pytorch(dotted, tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    sign({(200, 100): "MARKET"})[0].save(tmp_path / "sign.png")
    program = """
import sys
sys.modules["torch"] = None
import mlflow, pandas
rows = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame({"image": [open("sign.png", "rb").read()]}))
print(rows["text"][0], rows["unread"][0])
"""
    variables = environment(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    said = subprocess.check_output([sys.executable, "-c", program, stored_at(dotted)], cwd=tmp_path, env=variables)
    assert said == b"MARKET []\n"


def test_a_registered_model_requires_all_that_reading_imports(dotted, tmp_path):
    for name in ("sign.jpg", "sign.png", "sign.pdf"):
        sign({(200, 100): "MARKET"})[0].save(tmp_path / name)
    program = """
import builtins, pathlib, sys
imported, load = set(), builtins.__import__

def noting(name, globals=None, *rest, **more):
    if (globals or {}).get("__name__", "").startswith("spotting"):
        imported.add(name.partition(".")[0])
    return load(name, globals, *rest, **more)

builtins.__import__ = noting
from spotting import Spotter
contents = [path.read_bytes() for path in pathlib.Path().glob("sign.*")]
assert [result.to_row()["text"] for result in Spotter.load(device="cpu").read_many(contents)] == ["MARKET"] * 3
print(*imported - sys.stdlib_module_names - {"spotting"})
"""
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    owners = packages_distributions()
    needed = {canonicalize_name(owners[module][0]) for module in modules}
    listed = Path(stored_at(dotted).removeprefix("file://"), "requirements.txt").read_text().split()
    assert "openvino" in needed and needed <= {canonicalize_name(line.partition("==")[0]) for line in listed}
