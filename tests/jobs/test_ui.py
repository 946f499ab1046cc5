import shutil
import subprocess

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from spotting.training.run import Run
from spotting_pipelines.tracking import tracking
from tests.helpers import SPOT, eventually, free_port, tiny_recipe


@pytest.mark.long
def test_the_address_that_is_printed_opens_on_the_training_runs(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    tracking.TrackedRun(Run.open(tiny_recipe(), [], None, "a-run-to-see", str(tmp_path)))
    command = [SPOT, "ui", "--port", str(port := free_port())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            address = server.stderr.readline().split()[-1]
            eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success, 120)
            no_network = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            page = playwright.chromium.launch(executable_path=chromium, args=no_network).new_page()
            page.goto(address, timeout=120_000)
            expect(page.get_by_role("link", name="a-run-to-see")).to_be_visible(timeout=120_000)
            expect(page.get_by_role("link", name="Prompts")).to_have_count(0)
        finally:
            server.terminate()
