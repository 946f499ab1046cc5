"""The Ray Serve application."""

import asyncio
import os
from typing import Any, Unpack

import cv2
import ray
from fastapi import FastAPI
from pydantic import BaseModel, Field
from ray import serve
from ray.serve._private import replica

from pipelines.serving.api import make_api
from pipelines.serving.following import Following, Served
from pipelines.serving.guard import TOKEN_VARIABLE, is_loopback
from pipelines.serving.schema import ReadOptions
from spotting import Result, Spotter
from spotting.models.folder import DEFAULT_MODEL, ModelFolder
from spotting.options import Options, OptionValues

APPLICATION = "spotting"


class Settings(BaseModel, extra="forbid"):
    """The `args` of a Serve config. `threads` and `gpus` are for each replica."""

    model: str = DEFAULT_MODEL
    threads: int = Field(2, ge=1)
    gpus: float = Field(0, ge=0, le=1)
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(1, ge=1)
    options: ReadOptions = ReadOptions()

    @property
    def batch_size(self) -> int:
        return 32 if self.gpus else 2 * self.threads

    @property
    def capacity(self) -> int:
        return max(24, 4 * self.batch_size)


@serve.ingress()
class Reader:
    def __init__(self, settings: Settings) -> None:
        def load(folder: ModelFolder, **options: Unpack[OptionValues]) -> Spotter:
            return Spotter.load(
                folder.path, device="cuda" if settings.gpus else "cpu", threads=settings.threads, **options
            )

        cv2.setNumThreads(0)
        _keep_replica_on_loopback()
        self._models = Following(settings.model, lambda folder: load(folder, **settings.options.model_dump()))
        self._capacity, self._reading = settings.capacity, 0
        self._read_batch.set_max_batch_size(settings.batch_size)  # type: ignore[attr-defined]

    def __serve_build_asgi_app__(self) -> FastAPI:
        return make_api(self._models, self._read, os.environ.get(TOKEN_VARIABLE), self._capacity)

    async def _read(self, served: Served, content: bytes, options: Options) -> Result:
        # The batch outlives a caller that has gone, so a cancellation never reaches Serve's batch queue.
        outcome = await asyncio.shield(self._read_batch((served, content, options)))
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    # Nothing waits for a batch to fill: a batch is whatever came while the last ones were read.
    @serve.batch(batch_wait_timeout_s=0, max_concurrent_batches=3)
    async def _read_batch(self, requests: list[Any]) -> list[Result | BaseException]:
        self._reading += len(requests)
        try:
            readings = [
                served.spotter.submit(content, options, is_alone=self._reading == 1)
                for served, content, options in requests
            ]
            return await asyncio.gather(*map(asyncio.wrap_future, readings), return_exceptions=True)
        finally:
            self._reading -= len(requests)


def _keep_replica_on_loopback() -> None:
    """Serve gives each replica a gRPC port on every interface, even where the rest of Ray is on loopback."""
    if is_loopback(address := ray.util.get_node_ip_address()):
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, f"{address}:0")


def build(settings: Settings) -> serve.Application:
    scaling = {"min_replicas": settings.min_replicas, "max_replicas": max(settings.max_replicas, settings.min_replicas)}
    return serve.deployment(
        Reader,
        ray_actor_options={"num_cpus": settings.threads, "num_gpus": settings.gpus},
        autoscaling_config=scaling | {"target_ongoing_requests": settings.batch_size, "upscale_delay_s": 5},
        # Above the replica's own limit, so that it can refuse with a reason and still answer health checks.
        max_ongoing_requests=2 * settings.capacity,
        max_queued_requests=2 * settings.capacity,
        logging_config={"enable_access_log": False},
    ).bind(settings)
