"""Jobs on separate Ray nodes, SeaweedFS and MLflow on PostgreSQL, with nodes killed and S3 paused."""

import io
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import mlflow
import pyarrow.parquet as pq
import pytest
import s3fs
import yaml

from infra.local_cluster import BUCKET, LocalCluster
from spotting_pipelines.execution.cluster import WAIT_VARIABLE
from tests import helpers
from tests.helpers import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]
INFRA, PROGRAMS = Path(__file__).parents[2] / "infra", Path(sys.executable).parent
STORE = f"s3://{BUCKET}"


class Session:
    def __init__(self, cluster: LocalCluster) -> None:
        self.cluster, keys = cluster, cluster.environment
        self.environment = helpers.environment(**keys)
        self.s3 = s3fs.S3FileSystem(
            key=keys["AWS_ACCESS_KEY_ID"],
            secret=keys["AWS_SECRET_ACCESS_KEY"],
            endpoint_url=keys["AWS_ENDPOINT_URL"],
            use_listings_cache=False,
        )
        self.mlflow = mlflow.MlflowClient(keys["MLFLOW_TRACKING_URI"], keys["MLFLOW_TRACKING_URI"])

    def submit(self, *arguments: object, before=()) -> subprocess.Popen:
        command = [
            PROGRAMS / "ray",
            "job",
            "submit",
            "--runtime-env",
            INFRA / "runtime-env.yaml",
            "--",
            *before,
            "spot",
        ]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*command, *map(str, arguments)], env=self.environment, **options)

    def finish(self, job: subprocess.Popen, succeeds: bool = True) -> str:
        log = job.communicate(timeout=600)[0]
        assert (job.returncode == 0) == succeeds, log
        assert not any(self.cluster.environment[name] in log for name in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY"))
        return log

    def run(self, *arguments: object) -> str:
        return self.finish(self.submit(*arguments))

    def rows(self, folder: str) -> list[dict]:
        tables = self.s3.glob(f"{STORE}/{folder}/*.parquet")
        return [row for table in tables for row in pq.read_table(io.BytesIO(self.s3.cat_file(table))).to_pylist()]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with LocalCluster(nodes=()) as cluster:
        session, source = Session(cluster), tmp_path_factory.mktemp("source")
        helpers.write_icdar(source / "train", 40)
        helpers.write_icdar(source / "test", 6)
        session.s3.put(f"{source}/", f"{STORE}/source/", recursive=True)
        preparing = ["prepare", "icdar", f"{STORE}/source", f"{STORE}/shards"]
        job = session.submit(*preparing)
        session.waiting = next((line for line in job.stdout if line.startswith("Waiting")), "")
        time.sleep(20)
        # Ray counts a GPU on this one, as it does on a Mac, but PyTorch can use none.
        cluster.start_node("node1", gpus=1)
        cluster.start_node("node2")
        session.prepared = session.finish(job)
        yield session


def test_a_head_without_cpus_says_what_it_waits_for_and_takes_a_late_node(session):
    assert "Waiting up to 600 s for nodes: the job needs 1 CPU" in session.waiting
    assert "46 images (" in session.prepared


def test_starting_the_cluster_and_a_job_sent_nothing_out(session):
    """Before training, in which PyTorch asks DNS for the names of its peers."""
    sent = [line.split()[10] for line in Path("/proc/net/dev").read_text().splitlines() if line.split()[0] == "out:"]
    if not sent:
        pytest.skip("needs the network namespace of `make test-cluster`")
    assert sent == ["0"]


def test_the_jobs_api_needs_the_token(session):
    assert httpx.get(f"{session.cluster.environment['RAY_API_SERVER_ADDRESS']}/api/jobs/").status_code == 401


def test_training_outlives_a_node_in_one_run_and_its_model_is_evaluated(session):
    small = ["images_per_step=2", "words_per_step=8", "image_size=128", "checkpoint_minutes=0.03", "export=false"]
    options = ["--set=pretrained=glass-fast", "--data", f"{STORE}/shards", "--workers=2", "--name=twice", "--steps=60"]
    job = session.submit("train", "demo", *options, *(f"--set={change}" for change in small))
    eventually(lambda: session.s3.exists(f"{STORE}/runs/twice/checkpoint.safetensors") or job.poll() is not None, 300)
    assert session.cluster.hosts("RayTrainWorker") == ["node1", "node2"]
    session.cluster.kill("node2")
    log = session.finish(job)
    assert "Registered: models:/demo/1" in log and "Ray counts a GPU that is left unused" in log
    session.cluster.start_node("node2")

    experiment = session.mlflow.get_experiment_by_name("spotting").experiment_id
    [run] = session.mlflow.search_runs([experiment], "run_name = 'twice'")
    [version] = session.mlflow.search_model_versions("name = 'demo'")
    assert (run.info.status, version.run_id) == ("FINISHED", run.info.run_id)
    log = session.run("evaluate", f"{STORE}/shards", "--model", "models:/demo@candidate", "--json")
    [figures] = [json.loads(line) for line in log.splitlines() if line.startswith('{"model"')]
    assert figures["images"] == 6 and figures["end_to_end"]["hmean"] > 80
    assert "core_worker.cc" not in log


def test_scoring_takes_up_a_new_node_and_outlives_a_lost_one_and_a_pause_of_s3(session):
    images = [session.s3.cat_file(f"{STORE}/source/test/img_{number}.jpg") for number in range(6)]
    names = [f"{STORE}/lake/{number % 7}/a;b #{number}%20+é.jpg" for number in range(3000)]
    session.s3.pipe({name: images[number % 6] for number, name in enumerate(names)}, batch_size=16)
    session.cluster.kill("node2")
    job = session.submit("score", f"{STORE}/lake", f"{STORE}/out")
    eventually(lambda: session.rows("out") or job.poll() is not None, 300)
    session.cluster.start_node("node2")
    eventually(lambda: session.cluster.hosts("MapWorker") == ["node1", "node2"] or job.poll() is not None, 120)
    assert session.cluster.hosts("MapWorker") == ["node1", "node2"] and len(session.rows("out")) < len(names)
    session.cluster.kill("node1")
    session.cluster.send("s3", signal.SIGSTOP)
    time.sleep(20)
    session.cluster.send("s3", signal.SIGCONT)
    session.finish(job)
    session.cluster.start_node("node1")

    rows, words = session.rows("out"), helpers.WORDS
    assert sorted(row["path"] for row in rows) == sorted(names)
    expected = {name: f"{words[number % 6]}\n{words[(number + 2) % 6]}".upper() for number, name in enumerate(names)}
    assert {row["path"]: row["text"].upper() for row in rows} == expected
    assert "Read now: 0," in session.run("score", f"{STORE}/lake", f"{STORE}/out")
    assert "1,000 images" in session.run("search", f"{STORE}/out", "market")


def test_what_can_never_work_fails_with_its_reason(session):
    scoring = ["score", f"{STORE}/source", f"{STORE}/other"]
    cases = {
        "needs 1 CPU and 1 GPU, and after 2 s": (["--gpus", 1], f"{WAIT_VARIABLE}=2"),
        "check the credentials": ([], "AWS_ACCESS_KEY_ID=wrong"),
    }
    jobs = {
        reason: session.submit(*scoring, *flags, before=["env", setting]) for reason, (flags, setting) in cases.items()
    }
    for reason, job in jobs.items():
        assert reason in session.finish(job, succeeds=False)
    assert not session.rows("other")


def test_the_serve_config_deploys_and_takes_up_a_new_node(session, tmp_path):
    session.cluster.kill("node2")
    config = yaml.safe_load((INFRA / "serve.yaml").read_text())
    port = config["http_options"]["port"] = session.cluster.free_port()
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    address = session.cluster.environment["RAY_API_SERVER_ADDRESS"]
    subprocess.run(
        [PROGRAMS / "serve", "deploy", "-a", address, tmp_path / "serve.yaml"], env=session.environment, check=True
    )
    eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz").is_success, 180)
    image = session.s3.cat_file(f"{STORE}/source/test/img_0.jpg")

    def read(_):
        return httpx.post(f"http://127.0.0.1:{port}/v1/read", content=image, timeout=60).json()["text"]

    def load_has_spread():
        texts.update(pool.map(read, range(64)))
        return session.cluster.hosts("ServeReplica") == ["node1", "node2"]

    texts = {read(0)}
    session.cluster.start_node("node2")
    with ThreadPoolExecutor(16) as pool:
        eventually(load_has_spread, 180)
    assert texts == {"MARKET\nEXIT"} and session.cluster.hosts("ServeReplica") == ["node1", "node2"]
