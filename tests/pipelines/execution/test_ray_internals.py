"""Each fails when Ray changes a private name that we use, or what it does with it."""

import inspect
import re
from pathlib import Path

import psutil
import ray
from ray._private import worker
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.serve import context
from ray.serve._private import controller, proxy, replica

from spotting_pipelines.execution import cluster, ray_internals

ROOT = Path(__file__).parents[3]


def test_no_other_module_uses_a_private_name_or_a_mock():
    sources = [path for folder in ("spotting", "pipelines", "jobs", "infra") for path in (ROOT / folder).rglob("*.py")]
    users = [path.name for path in sources if re.search(r"\bray(\.\w+)*\._[a-z]|unittest", path.read_text())]
    assert users == ["ray_internals.py"]


def test_the_embedded_node_is_on_loopback_without_an_api_server_or_a_log_monitor():
    assert cluster.connect().is_embedded
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    commands = " ".join(
        " ".join(child.cmdline()) for child in psutil.Process().children() if child.status() != "zombie"
    )
    assert "raylet" in commands and "dashboard.py" not in commands and "log_monitor.py" not in commands
    assert Node.start_api_server.__name__ == "start_api_server"


def test_a_death_is_reported_on_standard_error(capsys):
    ray_internals.report_deaths_on_stderr()
    worker.print_to_stdstream({"lines": ["a worker died"], "pid": "raylet", "is_err": False}, False)
    printed = capsys.readouterr()
    assert "a worker died" in printed.err and not printed.out
    assert "print_to_stdstream" in inspect.getsource(worker.listen_error_messages)


def test_ray_datas_shared_helpers_are_actors():
    cluster.connect()
    assert [type(helper) for helper in ray_internals.pin_ray_data_here()] == [ray.actor.ActorHandle] * 3


def test_a_replicas_port_is_bound_where_we_say(monkeypatch):
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda server, address: address)
    ray_internals.bind_replica_port("127.0.0.1")
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"
    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in inspect.getsource(replica)


def test_a_proxy_keeps_its_http_server_where_we_look():
    """That it then drains is shown by the test of SIGTERM."""
    assert "self._start_http_server_task = event_loop.create_task(" in inspect.getsource(proxy)
    assert inspect.getsource(proxy.start_asgi_http_server).endswith("(server.serve(sockets=[sock])), server\n")
    assert callable(controller.ServeController.get_proxies) and callable(context._get_global_client)


def test_a_node_takes_the_parameters_that_the_local_cluster_gives():
    given = set(re.findall(r"(\w+)=", inspect.getsource(ray_internals.start_loopback_node)))
    assert given and given <= set(inspect.signature(RayParams).parameters)
