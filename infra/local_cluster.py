"""A cluster on this machine's loopback: a Ray head and two worker nodes, SeaweedFS as S3, and MLflow on PostgreSQL.

    python infra/local_cluster.py       # prints a file to `source`, and runs until Ctrl-C

Everything lies in a temporary folder, each node in its own, and is deleted at the end.
It needs `weed` and PostgreSQL's server programs.
"""

import contextlib
import glob
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import boto3
import psutil

BUCKET = "spotting"
_START_SECONDS, _OBJECT_STORE = 180, 2**29
_SEARCHED = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")]
)


def _program(name: str) -> str:
    if found := shutil.which(name, path=_SEARCHED):
        return found
    raise SystemExit(f"{name} is not installed; see docs/clusters.md")


class LocalCluster(contextlib.AbstractContextManager):
    def __init__(self, only_s3: bool = False, nodes: tuple[str, ...] = ("node1", "node2")) -> None:
        self._only_s3, self._nodes = only_s3, nodes
        # Ray's sockets need short paths.
        self.folder, self._processes, self._ports = Path(tempfile.mkdtemp(prefix="spot-")), {}, set()
        self.folder.chmod(0o711)
        self._gcs, self._jobs, self._s3, self._mlflow = (self.free_port() for _ in range(4))
        self.environment = {
            "RAY_ADDRESS": f"127.0.0.1:{self._gcs}",
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self._jobs}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",  # or Ray reports that reports are off
            "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{self._mlflow}",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "SPOT_STORAGE": f"s3://{BUCKET}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._s3}",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self) -> LocalCluster:
        try:
            self._start_s3()
            self._wait("s3", self._create_bucket)
            if self._only_s3:
                return self
            self._start_mlflow(self._start_postgres())
            self._start_head()
            for name in self._nodes:
                self.start_node(name)
            self._wait("mlflow", lambda: urllib.request.urlopen(f"{self.environment['MLFLOW_TRACKING_URI']}/health"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._processes):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def free_port(self) -> int:
        """Below the range that the kernel hands to Ray's own processes."""
        while True:
            with (
                contextlib.suppress(OSError),
                socket.create_server(("127.0.0.1", port := 20000 + secrets.randbelow(9000))),
            ):
                if port not in self._ports:
                    self._ports.add(port)
                    return port

    def _start(self, name: str, *command: object, user: str | None = None, **variables: str) -> subprocess.Popen:
        (home := self.folder / name).mkdir(0o700, exist_ok=True)
        if user:
            shutil.chown(home, user)
        own = {"HOME": str(home), "TMPDIR": str(home), "SPOT_HOME": str(home), "PATH": _SEARCHED}
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "AWS_"))
        }
        environment = inherited | self.environment | own | variables
        del environment["RAY_ADDRESS"], environment["RAY_API_SERVER_ADDRESS"]
        with (self.folder / f"{name}.log").open("ab") as log:
            arguments = [_program(str(command[0])), *map(str, command[1:])]
            self._processes[name] = subprocess.Popen(
                arguments, cwd=home, env=environment, user=user, stdout=log, stderr=log, start_new_session=True
            )
        return self._processes[name]

    def _wait(self, name: str, attempt: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._processes[name].poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(Exception):
                attempt()
                return
            time.sleep(0.5)
        raise RuntimeError(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")

    def _start_s3(self) -> None:
        ports = [
            f"-{part}.port{kind}={self.free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports += [f"-s3.port={self._s3}", f"-s3.port.grpc={self.free_port()}", "-s3.port.iceberg=0"]
        sizes = ["-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=100MiB"]
        sockets = ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        self._start(
            "s3", "weed", "server", "-dir=.", "-ip=127.0.0.1", "-master.peers=none", "-s3", *ports, *sizes, *sockets
        )

    def _create_bucket(self) -> None:
        keys = ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
        address, key, secret = (self.environment[f"AWS_{name}"] for name in keys)
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=address, aws_access_key_id=key, aws_secret_access_key=secret
        )
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")

    def _start_postgres(self) -> str:
        """It listens only on a socket in its own folder. PostgreSQL refuses to run as root."""
        user, home = "nobody" if os.geteuid() == 0 else None, self.folder / "postgres"
        self._start(
            "postgres", "initdb", "--pgdata=data", "--username=mlflow", "--auth=trust", "--no-sync", user=user
        ).wait()
        self._start("postgres", "postgres", "-D", "data", "-k", home, "-h", "", "-F", user=user)
        self._wait("postgres", lambda: subprocess.check_output([_program("pg_isready"), "-h", home]))
        return f"postgresql+psycopg2://mlflow@/postgres?host={home}"

    def _start_mlflow(self, database: str) -> None:
        stores = ["--backend-store-uri", database, "--artifacts-destination", f"s3://{BUCKET}/mlflow"]
        address = ["--host", "127.0.0.1", "--port", self._mlflow, "--workers", 1]
        self._start("mlflow", "mlflow", "server", *stores, *address, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")

    def _start_head(self) -> None:
        (self.folder / "head").mkdir(0o700)
        # Without this file, Ray asks cloud metadata services where it runs.
        (self.folder / "head/ray_bootstrap_config.yaml").write_text("{}\n")
        quick_to_notice = json.dumps({"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000})
        options = ["--head", "--block", "--node-ip-address=127.0.0.1", f"--system-config={quick_to_notice}"]
        options += ["--num-cpus=0", "--num-gpus=0", f"--object-store-memory={_OBJECT_STORE}"]
        options += [f"--port={self._gcs}", f"--dashboard-port={self._jobs}", "--dashboard-agent-listen-port=0"]
        options += [f"--ray-client-server-port={self.free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        self._start("head", "ray", "start", *options)
        self._wait("head", lambda: self._has_started("head"))

    def start_node(self, name: str, cpus: int = 2, gpus: int = 0) -> None:
        (self.folder / f"{name}.log").unlink(missing_ok=True)
        address = self.environment["RAY_ADDRESS"]
        self._start(name, sys.executable, Path(__file__).absolute(), "--node", address, cpus, gpus)
        self._wait(name, lambda: self._has_started(name))

    def _has_started(self, name: str) -> None:
        (self.folder / f"{name}.log").read_text().index("Ray runtime started")

    def send(self, name: str, signal_number: int) -> None:
        """To a service's process and all that it started."""
        with contextlib.suppress(psutil.NoSuchProcess):
            first = psutil.Process(self._processes[name].pid)
            for process in (*first.children(recursive=True), first):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal_number)

    def hosts(self, title: str) -> list[str]:
        """The services that run a process with this in its title."""

        def runs_it(process: psutil.Process) -> bool:
            with contextlib.suppress(psutil.Error):
                return title in "".join(process.cmdline()[:1])
            return False

        families = {name: psutil.Process(first.pid).children(recursive=True) for name, first in self._processes.items()}
        return sorted(name for name, family in families.items() if any(map(runs_it, family)))

    def kill(self, name: str) -> None:
        self.send(name, signal.SIGKILL)
        self._processes.pop(name).wait()


def _run_node(address: str, cpus: str, gpus: str) -> None:
    from spotting_pipelines.execution.ray_internals import start_loopback_node

    _node = start_loopback_node(address, int(cpus), int(gpus), _OBJECT_STORE)
    print("Ray runtime started", flush=True)
    signal.pause()


def _run_cluster() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), LocalCluster() as cluster:
        (settings := cluster.folder / "env").touch(0o600)
        settings.write_text(
            "".join(f"export {key}={shlex.quote(value)}\n" for key, value in cluster.environment.items())
        )
        print(f"source {settings}", flush=True)
        signal.pause()


if __name__ == "__main__":
    _run_node(*sys.argv[2:]) if sys.argv[1:2] == ["--node"] else _run_cluster()
