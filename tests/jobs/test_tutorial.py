"""Runs the tutorials' `sh` and `python` blocks as typed. A `text` block is what the one before it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import environment

DOCS = Path(__file__).parents[2] / "docs"


def run_tutorial(name, folder):
    """What it promises that its blocks print, and what they do."""
    # The one `bash` block installs, as `tests/infra/test_install.py` does.
    blocks = re.findall(r"```(sh|python|text)\n(.*?)```", (DOCS / name).read_text("utf-8"), re.DOTALL)
    activated = environment(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", SPOT_HOME=folder / "home"
    )
    printed, promised, shown = "", [], []
    for language, body in blocks:
        if language == "text":
            promised.append(body)
            shown.append(printed.replace(f"{folder}/", ""))
            continue
        command = ["sh", "-ec", body] if language == "sh" else ["python", "-c", body]
        done = subprocess.run(command, cwd=folder, env=activated, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed = done.stdout
    return promised, shown


def test_the_tutorial_prints_what_it_says(tmp_path):
    promised, shown = run_tutorial("tutorial.md", tmp_path)
    assert shown == promised and len(shown) == 4
    assert list((tmp_path / "drawn").iterdir())


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_the_loop_from_scoring_to_a_promoted_model(tmp_path):
    promised, shown = run_tutorial("tutorial-fine-tuning.md", tmp_path)
    assert shown == promised and len(shown) == 2
