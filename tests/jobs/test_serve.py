"""From labels to a served model and back, through the commands and HTTP."""

import http.client
import io
import json
import random
import socket
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import mlflow
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from PIL import ExifTags, Image

from spotting.io import images
from spotting.models.folder import WEIGHTS, ModelFolder
from spotting.training.run import Run
from spotting_pipelines.serving.uploads import MAX_BODY
from spotting_pipelines.tracking import tracking
from spotting_pipelines.tracking.registration import register
from tests import helpers
from tests.helpers import eventually, free_port, served, sign, spot

IMAGE = images.encode(np.asarray(sign({(110, 50): "MARKET", (290, 50): "4711", (200, 140): "Bakery"})[0]))
TOKEN = "a token for tests"


@pytest.fixture(scope="module")
def service():
    with served(SPOT_API_TOKEN=TOKEN) as (url, process), httpx.Client(base_url=url, timeout=60) as client:
        client.headers["Authorization"], client.process = f"Bearer {TOKEN}", process
        yield client


def test_raw_bytes_and_forms_give_pythons_words(service, spotter):
    expected = spotter.read(IMAGE).to_row()
    assert expected["text"] == "MARKET 4711\nBakery"
    assert service.post("/v1/read", content=IMAGE).json() == expected
    assert service.post("/v1/read", files={"image": ("../é.txt", IMAGE)}).json() == expected
    assert service.get("/healthz").json()["model"] == expected["model"]
    assert 'spot_requests_total{model="glass-fast@' in service.get("/metrics").text
    assert (
        "multipart/form-data"
        in service.get("/openapi.json").json()["paths"]["/v1/read"]["post"]["requestBody"]["content"]
    )


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"characters": "0123456789"}, "4711"),
        ({"lexicon": ["Markets", "bakery"]}, "Markets\nbakery"),
        ({"min_score": 1}, ""),
        ({"size": 640, "lines": True}, "MARKET 4711\nBakery"),
    ],
)
def test_options_mean_the_same_in_python_the_command_and_http(service, spotter, tmp_path, options, text):
    (tmp_path / "sign.jpg").write_bytes(IMAGE)
    (tmp_path / "words.txt").write_text("\ufeffMarkets\r\nbakery\r\n")
    given = options | ({"lexicon": tmp_path / "words.txt"} if "lexicon" in options else {})
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in given.items()]
    expected = spotter.read(IMAGE, **options).to_row()
    assert expected["text"] == text
    assert service.post("/v1/read", content=IMAGE, params=options).json() == expected
    assert json.loads(spot("read", tmp_path / "sign.jpg", "--json", *flags).stdout)["words"] == expected["words"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_upload_is_read_as_a_viewer_shows_it(service, spotter, orientation):
    viewed, tags = sign({(120, 60): "MARKET"})[0], Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # Image.Transpose's numbers
    (viewed.transpose(undo[orientation]) if orientation > 1 else viewed).save(stored := io.BytesIO(), "PNG", exif=tags)
    assert service.post("/v1/read", files={"image": stored.getvalue()}).json() == spotter.read(viewed).to_row()


def test_refusals_give_their_reason(service, tmp_path):
    (tmp_path / "sign.jpg").write_bytes(IMAGE)
    refused = [
        ({"content": b""}, 400, "empty"),
        ({"content": str(tmp_path / "sign.jpg")}, 400, "not an image"),
        ({"content": IMAGE[:900]}, 400, "damaged"),
        ({"content": IMAGE, "params": {"url": "x"}}, 400, "url"),
        ({"content": IMAGE, "params": {"min_score": "nan"}}, 400, "min_score"),
        ({"files": [("a", IMAGE), ("b", IMAGE)]}, 400, "one image"),
        ({"content": b"--x", "headers": {"content-type": "multipart/form-data"}}, 400, "one image"),
        ({"content": IMAGE, "headers": {"authorization": "Bearer wrong"}}, 401, "token"),
        ({"content": bytes(MAX_BODY + 1)}, 413, "64 MiB"),
        ({"content": iter([bytes(2**20)] * 65)}, 413, "64 MiB"),
    ]
    for request, status, reason in refused:
        reply = service.post("/v1/read", **request)
        assert reply.status_code == status and reason in reply.json()["error"] and reply.json()["model"]


@pytest.mark.parametrize(("token", "size", "status"), [("wrong", 2**23, 401), (TOKEN, MAX_BODY + 1, 413)])
def test_a_refusal_reaches_a_caller_that_sends_everything_first_and_then_closes(service, token, size, status):
    request = urllib.request.Request(f"{service.base_url}/v1/read", bytes(size), {"Authorization": f"Bearer {token}"})
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(request)
    assert refusal.value.code == status and json.load(refusal.value)["error"]


def test_a_port_in_use_is_refused(service):
    done = spot("serve", "--port", service.base_url.port)
    assert done.returncode == 1 and "Address already in use" in done.stderr


def mixed_load(service, count, clients):
    """Statuses by whether the image was good."""

    def call(number):
        is_good = random.Random(number).random() < 0.6
        reply = service.post("/v1/read", content=IMAGE if is_good else IMAGE[: number % 900])
        assert reply.status_code != 200 or reply.json()["text"] == "MARKET 4711\nBakery"
        time.sleep(float(reply.headers.get("retry-after", 0)))
        return is_good, reply.status_code

    with ThreadPoolExecutor(clients) as pool:
        return Counter(pool.map(call, range(count)))


def test_bad_and_cancelled_requests_cost_the_others_nothing(service):
    head = f"POST /v1/read HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(IMAGE)}\r\n\r\n"
    for sent in [len(IMAGE), 100] * 30:
        with socket.create_connection((service.base_url.host, service.base_url.port)) as connection:
            connection.sendall(head.encode() + IMAGE[:sent])
            time.sleep(0.01)
    eventually(lambda: "spot_requests_in_flight 0.0" in service.get("/metrics").text, 20)
    assert set(mixed_load(service, 120, 12)) == {(True, 200), (False, 400)}


def begun_upload(service):
    connection = http.client.HTTPConnection(service.base_url.host, service.base_url.port, timeout=60)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": str(len(IMAGE))}
    connection.request("POST", "/v1/read", IMAGE[:100], headers)
    return connection


def test_uploads_that_stall_hold_no_reading_slot(service):
    stalled = [begun_upload(service) for _ in range(80)]
    assert [service.post("/v1/read", content=IMAGE).status_code for _ in range(5)] == [200] * 5
    for connection in stalled:
        connection.close()


def replica_of(service):
    family = psutil.Process(service.process.pid).children(recursive=True)
    [replica] = (one for one in family if "ServeReplica" in "".join(one.cmdline()))
    return replica


@pytest.mark.long
def test_a_replica_stays_under_3_gb_with_four_of_the_largest_images(service):
    Image.new("RGB", (20_000, 12_500), "white").save(largest := io.BytesIO(), "PNG", compress_level=1)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: service.post("/v1/read", content=largest.getvalue(), timeout=500), range(4)))
    peak_kilobytes = int(Path(f"/proc/{replica_of(service).pid}/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"The replica's peak: {peak_kilobytes >> 10} MiB")
    assert [reply.status_code for reply in replies] == [200] * 4 and peak_kilobytes * 1024 < 3e9


def test_every_process_listens_on_loopback_only(service):
    processes = psutil.Process(service.process.pid).children(recursive=True)
    hosts = {one.laddr.ip for process in processes for one in process.net_connections() if one.status == "LISTEN"}
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_dead_replica_is_replaced(service):
    replica_of(service).kill()
    eventually(lambda: service.post("/v1/read", content=IMAGE).is_success, 90)


def test_another_address_needs_a_token():
    done = spot("serve", "--host", "0.0.0.0", "--port", free_port())
    assert done.returncode == 1 and "needs an API token" in done.stderr


@pytest.fixture
def registered(tmp_path, monkeypatch):
    """Three versions of `signs`, each a copy of the shipped model, and a way to run `spot` on their registry."""
    monkeypatch.setenv("SPOT_HOME", str(tmp_path))
    for seed in range(3):
        copy = Run.open(helpers.tiny_recipe(name="signs", seed=seed), [], None, None, str(tmp_path))
        ModelFolder.find("glass-fast").copy_to(copy.model)
        copy.note(scores={})
        register(copy, tracking.TrackedRun(copy))

    def run(*arguments, status=0):
        done = spot(*arguments)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return tmp_path, run


def test_python_read_score_pyfunc_and_http_give_the_same_words(service, spotter, tmp_path):
    (lake := tmp_path / "lake").mkdir()
    (lake / "sign.jpg").write_bytes(IMAGE)
    recipe = helpers.tiny_recipe(name="shipped")
    ModelFolder.find("glass-fast").copy_to((copy := Run.open(recipe, [], None, None, str(tmp_path))).model)
    copy.note(scores={})
    spot("score", lake, tmp_path / "out")
    pyfunc = mlflow.pyfunc.load_model(helpers.stored_at(register(copy, tracking.TrackedRun(copy))))
    expected = spotter.read(IMAGE).to_row()["words"]
    assert len(expected) == 3
    assert json.loads(spot("read", lake, "--json").stdout)["words"] == expected
    assert pl.read_parquet(tmp_path / "out/*.parquet")["words"].to_list() == [expected]
    assert pyfunc.predict(pd.DataFrame({"image": [IMAGE]}))["words"].to_list() == [expected]
    assert service.post("/v1/read", content=IMAGE).json()["words"] == expected


@pytest.mark.timeout(900)
@pytest.mark.long
def test_promotion_and_rollback_go_live_under_load_with_no_failed_request(registered):
    folder, run = registered
    assert "no evidence" in run("promote", "signs/1", status=1)
    assert "@production is version 1" in run("promote", "signs/1", "--force")
    replies, is_over = [], threading.Event()

    def load(url):
        with httpx.Client(base_url=url, timeout=60) as client:
            while not is_over.wait(0.4):
                reply = client.post("/v1/read", content=IMAGE)
                replies.append((reply.status_code, reply.headers["x-model"], reply.json()["model"]))

    def serves(version):
        eventually(lambda: {reply[1] for reply in replies[-6:]} == {f"models:/signs/{version}"}, 90)

    with served("--model", "models:/signs@production", SPOT_HOME=folder) as (url, _), ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load, url) for _ in range(3)]
        try:
            serves(1)
            assert "@production is version 3" in run("promote", "signs", "--force")
            serves(3)
            assert "@production is version 1" in run("promote", "signs", "--rollback")
            serves(1)

            store = mlflow.MlflowClient(*[f"sqlite:///{folder}/mlflow.db"] * 2)
            stored = Path(store.get_model_version_download_uri("signs", "2").removeprefix("file://"))
            next(stored.rglob(WEIGHTS)).write_bytes(b"damaged")
            store.set_registered_model_alias("signs", "production", "2")
            eventually(lambda: "does not load" in httpx.get(f"{url}/healthz").json()["warning"], 60)
            (folder / "mlflow.db").write_bytes(b"MLflow is down")
            eventually(lambda: "registry" in httpx.get(f"{url}/healthz").json()["warning"], 60)
            serves(1)
            assert httpx.post(f"{url}/v1/read", content=IMAGE, headers={"Host": "rebound.example"}).status_code == 403
        finally:
            is_over.set()
        for client in clients:
            client.result()
    assert {reply[0] for reply in replies} == {200} and len({reply[1:] for reply in replies}) == 2


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_ten_thousand_mixed_requests_leave_memory_flat(service):
    def memory():
        return sum(one.memory_info().rss for one in psutil.Process(service.process.pid).children(recursive=True))

    outcomes, warm = mixed_load(service, 2000, 32), memory()
    outcomes += mixed_load(service, 8000, 32)
    print(outcomes, warm >> 20, memory() >> 20)
    assert set(outcomes) <= {(True, 200), (False, 400), (True, 503), (False, 503)} and outcomes[True, 200] > 5000
    assert memory() < 1.05 * warm


def test_accepted_requests_are_answered_after_sigterm(service):
    """It stops the service, so it is the last test that uses it."""

    def is_refusing():
        with socket.socket() as probe:
            return probe.connect_ex((service.base_url.host, service.base_url.port)) != 0

    uploads = [begun_upload(service) for _ in range(8)]
    assert service.post("/v1/read", content=IMAGE).is_success
    service.process.terminate()
    eventually(is_refusing, 60)
    for upload in uploads:
        upload.send(IMAGE[100:])
    assert [json.load(upload.getresponse())["text"] for upload in uploads] == ["MARKET 4711\nBakery"] * 8
    children = psutil.Process(service.process.pid).children(recursive=True)
    assert service.process.wait(60) == 0
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
