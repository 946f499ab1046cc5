"""What can be checked without a container engine."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

from spotting_pipelines.serving.deployment import Settings
from tests.helpers import environment

ROOT = Path(__file__).parents[2]
SECRETS = ("S3_ACCESS_KEY", "S3_SECRET_KEY", "RAY_AUTH_TOKEN", "SPOT_API_TOKEN", "POSTGRES_PASSWORD")


def loaded(name):
    return yaml.safe_load((ROOT / "infra" / name).read_text())


@pytest.mark.parametrize("name", ["cluster", "job", "service"])
def test_a_manifest_has_valid_pods_a_token_and_autoscaling_gpus(name):
    spec = loaded(f"kuberay/{name}.yaml")["spec"]
    cluster = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
    assert (cluster["authOptions"], cluster["rayVersion"]) == ({"mode": "token"}, ray.__version__)
    assert cluster["enableInTreeAutoscaling"] and cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        # The operator keeps a cluster's token in a Secret with the cluster's name.
        [source] = group["template"]["spec"]["containers"][0]["envFrom"]
        assert source["secretRef"]["name"] == "spotting-env" != loaded(f"kuberay/{name}.yaml")["metadata"]["name"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, "spec": group["template"]["spec"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)


def test_serve_configs_fit_ray_and_the_application():
    for config in (loaded("serve.yaml"), yaml.safe_load(loaded("kuberay/service.yaml")["spec"]["serveConfigV2"])):
        [application] = ServeDeploySchema.model_validate(config).applications
        assert Settings(**application.args).max_replicas > 1


def test_compose_needs_its_secrets_and_publishes_on_loopback_only():
    if not (
        program := shutil.which("docker-compose") or shutil.which("docker-compose", path=Path(sys.executable).parent)
    ):
        pytest.skip("needs docker-compose")
    command = [program, "--env-file", "/dev/null", "-f", ROOT / "infra/compose.yaml", "--profile", "gpu"]
    command += ["config", "--format", "json"]
    assert subprocess.run(command, capture_output=True).returncode
    services = json.loads(subprocess.check_output(command, env=environment(**dict.fromkeys(SECRETS, "hush"))))[
        "services"
    ]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "hush" not in str([service.get("command") for service in services.values()])


def test_compose_builds_each_image_once_and_reserves_gpus_in_a_profile():
    services = loaded("compose.yaml")["services"]
    assert sorted(one["image"] for one in services.values() if "build" in one) == ["spotting:cpu", "spotting:cuda"]
    [device] = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == services["gpu-worker"]["profiles"] == ["gpu"]


def test_the_image_copies_only_what_exists_and_is_let_through():
    copied = [
        name
        for line in re.findall(r"^COPY (.+) \S+$", (ROOT / "infra/Dockerfile").read_text(), re.M)
        for name in line.split()
    ]
    allowed = (ROOT / "infra/Dockerfile.dockerignore").read_text().split()
    assert copied and all((ROOT / name).exists() and f"!{name}" in allowed for name in copied)
