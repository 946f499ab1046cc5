"""The two distributions, installed into new environments and run outside the checkout."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import sign

ROOT = Path(__file__).parents[2]
SLIM = "infra/slim"


@pytest.fixture(params=["wheel", "git"])
def install(request, tmp_path):
    """Installs the project of that subfolder, and gives a function that runs one of the environment's programs."""

    def run(program, *arguments):
        return subprocess.run([f"venv/bin/{program}", *arguments], cwd=tmp_path, capture_output=True, text=True)

    def install(subfolder=""):
        package = f"git+{ROOT.as_uri()}" + (f"#subdirectory={subfolder}" if subfolder else "")
        if request.param == "wheel":
            subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT / subfolder], check=True)
            [package] = tmp_path.glob("*.whl")
        subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
        installed = run("pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", package)
        assert installed.returncode == 0, installed.stderr
        sign({(200, 100): "MARKET"})[0].save(tmp_path / "photo.jpg")
        assert run("spot", "read", "photo.jpg").stdout == "MARKET\n"
        return run

    yield install
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def test_the_slim_distribution_needs_a_part_of_what_the_full_one_does():
    full, slim = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in ("", SLIM))
    assert set(slim["dependencies"]) < set(full["dependencies"])
    assert (slim["requires-python"], slim["scripts"]) == (full["requires-python"], full["scripts"])
    assert full["requires-python"].startswith(f">={(ROOT / '.python-version').read_text().strip()},")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_full_distribution_runs_the_demo(install):
    assert "Results:" in install()("spot", "demo").stdout


@pytest.mark.long
def test_the_slim_distribution_reads_and_says_what_else_to_install(install, tmp_path):
    run = install(SLIM)
    # What the install adds: an empty environment has pip already.
    [packages] = (tmp_path / "venv/lib").glob("*/site-packages")
    added = (path for path in packages.rglob("*") if not path.is_relative_to(packages / "pip"))
    size = sum(path.stat().st_size for path in added if path.is_file())
    assert size < 600e6
    assert not {"torch", "ray", "mlflow"} & set(run("pip", "list").stdout.split())
    assert list((tmp_path / "venv").rglob("spotting_slim-*/**/NOTICE"))

    Image.open(tmp_path / "photo.jpg").save(tmp_path / "scan.pdf")
    (tmp_path / "words.txt").write_text("MARKET\n")
    for options in (("--lexicon", "words.txt", "--draw", "drawn"), ("--model", "mango-fast"), ("--json",)):
        assert run("spot", "read", "photo.jpg", "scan.pdf", *options).stdout.count("MARKET") >= 2
    program = "from spotting import Spotter; print(Spotter.load().read('photo.jpg').text)"
    assert run("python", "-c", program).stdout == "MARKET\n"
    assert run("spot", "--version").stdout.startswith("spotting-slim ")
    for command in ("score . out", "search out a", "prepare icdar . out", "train demo", "evaluate .", "serve", "demo"):
        refused = run("spot", *command.split())
        assert refused.returncode == 1 and "pip install" in refused.stderr, command
        assert len(refused.stderr.splitlines()) == 1, command
