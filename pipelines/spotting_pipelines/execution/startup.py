"""Joins the Ray cluster at $RAY_ADDRESS, or starts a private one."""

import atexit
import contextlib
import logging
import os
import secrets
import shutil
import time
import warnings
from typing import Any

import psutil
import ray
import ray.data
from ray.util.annotations import RayDeprecationWarning

from spotting.errors import SpotError
from spotting.io import files, scratch
from spotting.spotter import usable_cores
from spotting_pipelines.execution import ray_internals

_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
}
_EMBEDDED_VARIABLES = {
    ray_internals.LOOPBACK_VARIABLE: "0",
    # On a few cores, Serve's extra event loops and its controller's ten checks a second cost more than they give.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    # No cloud takes this machine away, and nothing reads Ray's metrics.
    "RAY_enable_metrics_collection": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
_MAX_FOLDER_LENGTH = 38  # Ray adds 65 characters, and a socket's path holds 103
_EXIT_SECONDS = 5
_own_nodes: set[str] = set()  # of the clusters that this process started


def start() -> None:
    """Does nothing where Ray is connected already, by an earlier call or by the caller's own `ray.init`."""
    if ray.is_initialized():
        return
    warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    warnings.filterwarnings("ignore", category=RayDeprecationWarning)
    ray_internals.report_deaths_on_stderr()
    _set_defaults(_VARIABLES)
    # Ray's processes have another current folder.
    os.environ["SPOT_HOME"] = str(files.home())
    # Ray puts the current folder first on its workers' import path, where a user's `spotting.py` would hide ours.
    empty_folder = files.home() / "ray"
    empty_folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(empty_folder):
        if address := os.environ.get("RAY_ADDRESS"):
            _join(address)
        else:
            _start_embedded()
    quieten()


def is_embedded() -> bool:
    """Whether `start` made the cluster, which then has one node and cannot grow."""
    return ray.get_runtime_context().get_node_id() in _own_nodes


def quieten() -> None:
    """Keep Ray's logs in its log files, out of the terminal."""
    for name in ("ray", "ray.data", "ray.train"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler):
                handler.setLevel(logging.CRITICAL + 1)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False


def _set_defaults(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def _join(address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except ConnectionError as error:
        raise SpotError(f"RAY_ADDRESS={address}: no Ray cluster answers there") from error


def _start_embedded() -> None:
    # Without a token, Ray writes one to the home folder and says so in the terminal.
    _set_defaults(_EMBEDDED_VARIABLES | {"RAY_AUTH_TOKEN": secrets.token_hex(32)})
    keeps_logs = "RAY_TMPDIR" in os.environ
    folder = str(scratch.scratch_folder())
    earlier_children = set(psutil.Process().children())
    with ray_internals.starting_privately():
        context: Any = ray.init(
            "local",
            num_cpus=usable_cores(),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            _temp_dir=None if keeps_logs or len(folder) > _MAX_FOLDER_LENGTH else folder,
        )
    _own_nodes.add(ray.get_runtime_context().get_node_id())
    services = set(psutil.Process().children()) - earlier_children
    atexit.register(_stop_embedded, services, None if keeps_logs else context.address_info["session_dir"])


def _stop_embedded(services: set[psutil.Process], logs: str | None) -> None:
    """`ray.shutdown` leaves a busy worker to notice by itself, which one that is stuck never does."""
    family = set(services)
    for service in services:
        with contextlib.suppress(psutil.NoSuchProcess):
            family.update(service.children(recursive=True))
    ray.shutdown()
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.02)
    if logs:
        shutil.rmtree(logs, ignore_errors=True)
    scratch.sweep()  # the killed workers' copies of the model


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
