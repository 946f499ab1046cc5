import os
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

from tests.helpers import SPOT

CAN_WATCH = bool(shutil.which("ip") and shutil.which("unshare")) and not subprocess.call(["unshare", "--net", "true"])


def run_watched(folder, *arguments):
    """Where it can, this runs in a network of its own and notes what the command does there."""
    watch = ["unshare", "--net", "sh", Path(__file__).with_name("watched.sh"), folder / "network"] if CAN_WATCH else []
    # Some libraries keep quiet when they see that they are being tested.
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "PYTEST_CURRENT_TEST")}
    environment = {name: value for name, value in environment.items() if not name.startswith(("RAY_", "MLFLOW_"))}
    done = subprocess.run(
        [*watch, SPOT, *arguments], cwd=folder, env=environment | {"SPOT_HOME": "home"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def assert_stayed_on_loopback(folder):
    if not CAN_WATCH:
        pytest.skip("needs the right to make a network namespace")
    hosts = {line.split()[1].rpartition(":")[0] for line in (folder / "network").read_text().splitlines()}
    assert hosts and hosts <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}
    assert (folder / "network.sent").read_text().split() == ["packets", "0"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    for name in ("jobs", "pipelines", "spotting"):
        (folder / f"{name}.py").write_text("raise RuntimeError('a module of the user, in the current folder')")
    return folder, run_watched(folder, "demo")


def test_the_demo_goes_the_whole_way(demo):
    said = {line.split()[0]: line.split()[1] for line in demo[1].stdout.splitlines()[-4:]}
    results = pl.read_parquet(f"{said['Results:']}/*.parquet")
    assert len(results) == 24 and results["error"].is_null().all() and results["words"].list.len().sum() > 100
    assert {path.name for path in Path(said["Pictures:"]).iterdir()} == {"labels.jpg", "results.jpg"}
    assert said["Model:"] == "models:/demo/1"


def test_the_terminal_gets_no_library_logs(demo):
    ours = ("1/5", "2/5", "3/5", "4/5", "5/5", "Run ", "The charset", "Training", "Validation", "Scoring")
    assert [line for line in demo[1].stderr.splitlines() if not line.startswith(ours)] == []
    assert len(demo[1].stdout.splitlines()) == 16


def test_the_embedded_default_stays_on_loopback(demo):
    assert_stayed_on_loopback(demo[0])


@pytest.mark.long
def test_two_workers_stay_on_loopback(tmp_path):
    run_watched(tmp_path, "train", "demo", "--workers", "2", "--steps", "20", "--set", "export=false")
    assert_stayed_on_loopback(tmp_path)
