import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from spotting.io import images
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.serving.serve import serving
from tests.helpers import eventually, free_port, sign


@pytest.mark.long
def test_load_brings_a_second_replica_that_takes_requests():
    content = images.encode(np.asarray(sign({(200, 100): "MARKET"})[0]))
    is_over, words_by_replica = threading.Event(), {}

    def load(url):
        with httpx.Client(base_url=url, timeout=60) as client:
            while not is_over.is_set():
                assert client.post("/v1/read", content=content).json()["text"] == "MARKET"

    def two_have_read(url):
        lines = httpx.get(f"{url}/metrics").text.splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines if line.startswith(("process_start", "spot_words_total")))
        words_by_replica[values["process_start_time_seconds"]] = float(values["spot_words_total"])
        return sum(count > 20 for count in words_by_replica.values()) == 2

    with serving(port=free_port(), fleet=Fleet(threads=1, max_workers=2)) as url, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(load, url) for _ in range(8)]
        try:
            eventually(lambda: two_have_read(url), 180)
        finally:
            is_over.set()
        for client in clients:
            client.result()
