"""The routes."""

import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Request, Response, Security
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from spotting import Result, SpotError
from spotting.options import Options
from spotting_pipelines.serving import guard, schema
from spotting_pipelines.serving.following import Following, Served

type Read = Callable[[Served, bytes, Options], Awaitable[Result]]

_PAGE = {
    "": ("index.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class _Metrics:
    def __init__(self) -> None:
        self.registry = own = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter("spot_requests", "Replies", ["status", "model"], registry=own)
        self.words = prometheus.Counter("spot_words", "Words read", registry=own)
        self.seconds = prometheus.Histogram("spot_request_seconds", "Time to a reply with words", registry=own)
        self.waiting = prometheus.Gauge("spot_requests_in_flight", "Requests admitted and not answered", registry=own)
        prometheus.ProcessCollector(registry=own)


def make_api(models: Following, read: Read, token: str | None, capacity: int) -> FastAPI:
    """`capacity` requests may be read or wait to be; more are refused."""
    api, metrics, admitted = (
        FastAPI(title="spotting", version=version("spotting"), redoc_url=None),
        _Metrics(),
        set[int](),
    )
    metrics.waiting.set_function(lambda: len(admitted))

    async def answer(request: Request, served: Served) -> Result:
        guard.check_caller(request, token)
        if len(admitted) >= capacity:
            raise HTTPException(503, "too many requests are waiting; try again", {"Retry-After": "1"})
        admitted.add(id(request))
        try:
            content, fields = await guard.upload(request)
            values = schema.option_values([*request.query_params.multi_items(), *fields])
            return await read(served, content, served.spotter.options.changed(served.spotter.config, values))
        except SpotError as error:
            raise HTTPException(400, str(error)) from error
        finally:
            admitted.discard(id(request))

    described = {"responses": schema.RESPONSES, "openapi_extra": schema.REQUEST}

    @api.post("/v1/read", dependencies=[Security(HTTPBearer(auto_error=False))], **described)  # type: ignore[arg-type]
    async def read_image(request: Request) -> JSONResponse:
        """Find and read the words of one image."""
        began, served = time.perf_counter(), models.current
        headers = {
            "X-Model": quote(served.source if served.source.startswith("models:/") else served.spotter.model, ":/@")
        }
        try:
            result = await answer(request, served)
            status = 400 if result.error else 200
        except HTTPException as refusal:
            result, status = Result(None, served.spotter.model, error=refusal.detail), refusal.status_code
            headers |= refusal.headers or {}
        metrics.requests.labels(status, result.model).inc()
        if status == 200:
            metrics.words.inc(len(result.words))
            metrics.seconds.observe(time.perf_counter() - began)
        return JSONResponse(result.to_row(), status, headers)

    @api.get("/healthz")
    async def health() -> dict[str, str | None]:
        """The model in service, and why it is not the alias's, if it is not."""
        served = models.current
        registered = served.source if served.source.startswith("models:/") else None
        return {"status": "ok", "model": served.spotter.model, "registered": registered, "warning": models.fault}

    @api.get("/metrics", response_class=Response)
    async def counters(request: Request) -> Response:
        """The answering replica's counters, for Prometheus."""
        guard.check_caller(request, token)
        return Response(prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    for route, (name, kind) in _PAGE.items():
        content = (Path(__file__).with_name("page") / name).read_bytes()
        api.add_route(f"/{route}", Response(content, 200, _PAGE_HEADERS, kind), ["GET"], include_in_schema=False)  # type: ignore[arg-type]
    return api
