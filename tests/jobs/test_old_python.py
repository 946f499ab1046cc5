"""On Python 3.12 with PyTorch 2.11, from source, with no Ray and no MLflow. `make test-py312` runs these."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers import environment, sign

ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("SPOT_TEST_OLD_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="`make test-py312` runs it")

# Before 3.14, annotations are evaluated on import, so a name that is only for type checkers fails here.
IMPORT_ALL = """
import importlib, pkgutil, sys, torch
for package in ("spotting", "spotting_jobs"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
print("%d.%d" % sys.version_info[:2], torch.__version__[:4])
"""


def python(*arguments, folder):
    sources = environment(PYTHONPATH=os.pathsep.join(map(str, (ROOT, ROOT / "jobs"))))
    done = subprocess.run([PYTHON, *arguments], cwd=folder, env=sources, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_module_imports(tmp_path):
    assert python("-c", IMPORT_ALL, folder=tmp_path) == "3.12 2.11\n"


def test_it_trains_and_reads_in_the_process(tmp_path, shards):
    def spot(*arguments):
        return python("-m", "spotting_jobs", *arguments, folder=tmp_path)

    sign({(200, 100): "MARKET"})[0].save(tmp_path / "sign.jpg")
    assert spot("read", "sign.jpg") == "MARKET\n"
    brief = ("--steps", "2", "--set", "export=false", "--name", "old", "--storage", ".")
    spot("train", "demo", "--local", "--set=pretrained=glass-fast", "--data", shards, *brief)
    assert spot("read", "sign.jpg", "--model", "runs/old/model") == "MARKET\n"
