import subprocess
import sys

PROGRAM = """
import importlib, os, pkgutil, sys
import cv2, polars, ray.data, ray.serve, torch  # what these do to the environment is not ours
before = dict(os.environ)
import spotting_jobs.cli, spotting_pipelines
for module in pkgutil.walk_packages(spotting_pipelines.__path__, "spotting_pipelines."):
    if not module.name.endswith("pyfunc_model"):  # only MLflow runs it
        importlib.import_module(module.name)
print(sorted(dict(os.environ).items() ^ before.items()), "mlflow" in sys.modules, ray.is_initialized())
"""


def test_importing_changes_nothing_in_the_process():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env={}, text=True).strip() == "[] False False"
