"""Runs the tutorial's `sh` and `python` blocks as typed. A `text` block is what the one before it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers import environment

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_prints_what_it_says(tmp_path):
    # The one `bash` block installs, as `tests/infra/test_install.py` does.
    blocks = re.findall(r"```(sh|python|text)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL)
    activated = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    printed, promised, shown = "", [], []
    for language, body in blocks:
        if language == "text":
            promised.append(body)
            shown.append(printed.replace(f"{tmp_path}/", ""))
            continue
        command = ["sh", "-ec", body] if language == "sh" else ["python", "-c", body]
        done = subprocess.run(command, cwd=tmp_path, env=activated, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed = done.stdout
    assert shown == promised and len(shown) == 4
    assert list((tmp_path / "drawn").iterdir())
