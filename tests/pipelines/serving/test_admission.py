import asyncio
import io
import queue
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
import pytest
from fastapi import HTTPException
from PIL import Image

from spotting import Result
from spotting_pipelines.serving.admission import Budget, to_completion
from tests.helpers import eventually


def png(side: int) -> bytes:
    Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class HeldSpotter:
    """Each upload's reading lasts until the test ends it."""

    def __init__(self, spotter):
        self.model, self.config, self.options = spotter.model, spotter.config, spotter.options
        self.readings = queue.Queue()

    def submit(self, source, options, is_alone):
        reading = Future()
        if isinstance(source, bytes):
            self.readings.put(reading)
        else:
            reading.set_result(None)  # the trial of a new model
        return reading

    def finish(self, count):
        for _ in range(count):
            self.readings.get(timeout=60).set_result(Result(None, self.model))


def in_flight(url, count):
    eventually(lambda: f"spot_requests_in_flight {count}.0" in httpx.get(f"{url}/metrics").text, 60)


def test_overload_gets_503_while_health_checks_pass(api_server, spotter):
    held = HeldSpotter(spotter)
    with api_server(held, capacity=3) as url, ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(httpx.post, f"{url}/v1/read", content=png(8), timeout=60) for _ in range(3)]
        in_flight(url, 3)
        refusal, health = httpx.post(f"{url}/v1/read", content=png(8)), httpx.get(f"{url}/healthz")
        held.finish(3)
        assert (refusal.status_code, refusal.headers["retry-after"], health.status_code) == (503, "1", 200)
        assert [reply.result().status_code for reply in replies] == [200] * 3
        in_flight(url, 0)


@pytest.mark.parametrize(("side", "options"), [(15_000, {}), (8, {"size": 8192})])
def test_small_files_of_many_pixels_are_read_one_at_a_time(api_server, spotter, side, options):
    held, request = HeldSpotter(spotter), {"content": png(side), "params": options, "timeout": 60}
    with api_server(held) as url, ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(httpx.post, f"{url}/v1/read", **request) for _ in range(4)]
        others_begun = []
        for left in (4, 3, 2, 1):
            in_flight(url, left)
            reading = held.readings.get(timeout=60)
            others_begun.append(held.readings.qsize())
            reading.set_result(Result(None, held.model))
        assert others_begun == [0] * 4 and {reply.result().status_code for reply in replies} == {200}


def test_a_budget_serves_in_order_refuses_past_its_limit_and_outlasts_a_cancelled_caller():
    async def scenario():
        budget, begun, work = Budget(at_once=10, admitted=30), [], asyncio.Future()

        async def take(name, amount):
            async with budget.taken(amount):
                begun.append(name)
                await to_completion(work)

        tasks = [asyncio.create_task(take(*one)) for one in (("first", 6), ("large", 20), ("small", 1))]
        await asyncio.sleep(0)
        with pytest.raises(HTTPException):
            await take("refused", 4)
        tasks[0].cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        assert begun == ["first"]
        work.set_result(None)
        await asyncio.wait(tasks)
        assert begun == ["first", "large", "small"] and budget.admitted == 0

    asyncio.run(scenario())
