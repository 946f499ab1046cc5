import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from ray import serve
from starlette.responses import Response

from spotting.io import images
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.serving.serve import serving
from spotting_pipelines.serving.shared_port import Listener, lent_port
from tests.helpers import eventually, free_port, sign


def test_a_crowded_replica_lets_callers_go_and_a_closing_one_answers_first():
    async def scenario(lender):
        release = asyncio.Event()

        async def slow(scope, receive, send):
            await release.wait()
            await Response("done")(scope, receive, send)

        listener = Listener(slow, lender, share=2)
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as client, asyncio.timeout(30):
            calls = asyncio.gather(*(client.get("/") for _ in range(3)))
            while listener.in_flight < 3:
                await asyncio.sleep(0.01)
            release.set()
            assert sorted(reply.headers.get("connection", "") for reply in await calls) == ["", "", "close"]

            release.clear()
            last = asyncio.create_task(client.get("/"))
            while not listener.in_flight:
                await asyncio.sleep(0.01)
            asyncio.get_running_loop().call_later(0.5, release.set)
            await listener.close()
            assert (await last).text == "done"

    with lent_port("127.0.0.1", port := free_port()) as lender:
        assert os.stat(os.path.dirname(lender)).st_mode & 0o077 == 0
        asyncio.run(scenario(lender))


@pytest.mark.long
@pytest.mark.timeout(600)
def test_load_brings_a_second_replica_and_open_connections_reach_it():
    content, is_over = images.encode(np.asarray(sign({(200, 100): "MARKET"})[0])), threading.Event()

    def load(url):
        with httpx.Client(base_url=url, timeout=60) as client:
            while not is_over.is_set():
                assert client.post("/v1/read", content=content).json()["text"] == "MARKET"

    def two_have_read(url):
        lines = httpx.get(f"{url}/metrics").text.splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines if line.startswith(("process_start", "spot_words_total")))
        words[values["process_start_time_seconds"]] = float(values["spot_words_total"])
        return sum(count > 100 for count in words.values()) == 2

    words = {}
    with serving(port=free_port(), fleet=Fleet(threads=1, max_workers=2)) as url, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(load, url) for _ in range(8)]
        try:
            eventually(lambda: two_have_read(url), 180)
        finally:
            is_over.set()
        for client in clients:
            client.result()
    serve.shutdown()
