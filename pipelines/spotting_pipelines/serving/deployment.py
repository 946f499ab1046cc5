"""The Ray Serve application."""

import asyncio
import math
import os
from typing import Any, Unpack

import cv2
import ray
from fastapi import FastAPI
from pydantic import BaseModel, Field
from ray import serve
from ray.serve.config import AutoscalingContext

from spotting import Result, Spotter
from spotting.models.folder import DEFAULT_MODEL, ModelFolder
from spotting.options import Options, OptionValues
from spotting_pipelines.execution import ray_internals
from spotting_pipelines.serving.api import make_api
from spotting_pipelines.serving.following import Following, Served
from spotting_pipelines.serving.guard import TOKEN_VARIABLE, is_loopback
from spotting_pipelines.serving.schema import ReadOptions
from spotting_pipelines.serving.shared_port import Listener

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
    def most_replicas(self) -> int:
        return max(self.max_replicas, self.min_replicas)

    @property
    def batch_size(self) -> int:
        return 32 if self.gpus else 2 * self.threads

    @property
    def capacity(self) -> int:
        return max(24, 4 * self.batch_size)


@serve.ingress()
class Reader:
    _listener: Listener | None = None

    def __init__(self, settings: Settings, lender: str | None) -> None:
        def load(folder: ModelFolder, **options: Unpack[OptionValues]) -> Spotter:
            return Spotter.load(
                folder.path, device="cuda" if settings.gpus else "cpu", threads=settings.threads, **options
            )

        cv2.setNumThreads(0)
        _keep_replica_on_loopback()
        self._models = Following(settings.model, lambda folder: load(folder, **settings.options.model_dump()))
        self._reading = 0
        self._read_batch.set_max_batch_size(settings.batch_size)  # type: ignore[attr-defined]
        self._api = make_api(self._models, self._read, os.environ.get(TOKEN_VARIABLE), settings.capacity)
        share = settings.batch_size / 2 if settings.most_replicas > 1 else math.inf
        self._listener = Listener(self._api, lender, share) if lender else None

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api

    async def check_health(self) -> None:
        if self._listener:
            self._listener.check()

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {"in_flight": self._listener.in_flight if self._listener else 0}

    async def __del__(self) -> None:
        if self._listener:
            await self._listener.close()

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
        ray_internals.bind_replica_port(address)


def replicas_needed(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Serve's own rule, for requests that Serve does not count."""
    assert context.config is not None
    in_flight = (context.aggregated_metrics or {}).get("in_flight", {})
    return sum(in_flight.values()) / context.config.target_ongoing_requests, {}


def build(settings: Settings) -> serve.Application:
    """Behind Serve's proxies."""
    return application(settings, None)


def application(settings: Settings, lender: str | None) -> serve.Application:
    """`lender` is the path from `shared_port.lent_port`, where the replicas are to listen themselves."""
    scaling = {
        "min_replicas": settings.min_replicas,
        "max_replicas": settings.most_replicas,
        "target_ongoing_requests": settings.batch_size,
        "upscale_delay_s": 5,
    }
    return serve.deployment(
        Reader,
        ray_actor_options={"num_cpus": settings.threads, "num_gpus": settings.gpus},
        autoscaling_config=scaling | ({"policy": {"policy_function": replicas_needed}} if lender else {}),
        # Above the replica's own limit, so that it can refuse with a reason and still answer health checks.
        max_ongoing_requests=2 * settings.capacity,
        max_queued_requests=2 * settings.capacity,
        logging_config={"enable_access_log": False},
    ).bind(settings, lender)
