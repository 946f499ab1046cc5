"""The Ray Serve application."""

import os

import cv2
import ray
from fastapi import FastAPI
from pydantic import BaseModel, Field
from ray import serve

from spotting import Spotter
from spotting.models.folder import DEFAULT_MODEL, ModelFolder
from spotting_pipelines.execution import ray_internals
from spotting_pipelines.serving.api import make_api
from spotting_pipelines.serving.following import AliasFollower
from spotting_pipelines.serving.guard import TOKEN_VARIABLE, is_loopback
from spotting_pipelines.serving.schema import ReadOptions
from spotting_pipelines.serving.uploads import UPLOAD_SECONDS

APPLICATION = "spotting"
DRAIN_SECONDS = UPLOAD_SECONDS + 60  # for the requests that are accepted when the service is told to stop
_MAX_UPLOADS = 256


class Settings(BaseModel, extra="forbid"):
    """The `args` of a Serve config. `threads`, `gpus` and `label_selector` are for each replica."""

    model: str = DEFAULT_MODEL
    threads: int = Field(2, ge=1)
    gpus: float = Field(0, ge=0, le=1)
    label_selector: dict[str, str] = {}
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(1, ge=1)
    options: ReadOptions = ReadOptions()

    @property
    def busy_at(self) -> int:
        """The requests that keep a replica fully at work."""
        return 32 if self.gpus else 2 * self.threads

    @property
    def capacity(self) -> int:
        return max(24, 4 * self.busy_at)


@serve.ingress()
class Reader:
    def __init__(self, settings: Settings) -> None:
        def load(folder: ModelFolder) -> Spotter:
            device = "cuda" if settings.gpus else "cpu"
            return Spotter.load(folder.path, device=device, threads=settings.threads, **settings.options.model_dump())

        cv2.setNumThreads(0)
        if is_loopback(address := ray.util.get_node_ip_address()):
            ray_internals.bind_replica_port(address)
        self._api = make_api(AliasFollower(settings.model, load), os.environ.get(TOKEN_VARIABLE), settings.capacity)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api


def build(settings: Settings) -> serve.Application:
    resources = {"num_cpus": settings.threads, "num_gpus": settings.gpus}
    placement = {"label_selector": settings.label_selector} if settings.label_selector else {}
    return serve.deployment(
        Reader,
        ray_actor_options={**resources, **placement},
        autoscaling_config={
            "min_replicas": settings.min_replicas,
            "max_replicas": max(settings.max_replicas, settings.min_replicas),
            "target_ongoing_requests": settings.busy_at,
            "upscale_delay_s": 5,
        },
        # Serve counts uploads too. Far above the replica's own limit, so that it can refuse with a reason.
        max_ongoing_requests=settings.capacity + _MAX_UPLOADS,
        # The proxy holds the bodies of these in memory.
        max_queued_requests=2 * settings.capacity,
        graceful_shutdown_timeout_s=DRAIN_SECONDS,
        graceful_shutdown_wait_loop_s=0.5,
        logging_config={"enable_access_log": False},
    ).bind(settings)
