"""The routes."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import quote

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Request, Response, Security
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from spotting import Result, SpotError, Spotter
from spotting.geometry.resampling import resized
from spotting.io import images, pages, sources
from spotting.options import Options
from spotting_pipelines.serving import guard, schema, uploads
from spotting_pipelines.serving.admission import Admission, to_completion
from spotting_pipelines.serving.following import AliasFollower
from spotting_pipelines.serving.site import add_site

_SEARCH_BYTES = 16  # allowed for each pixel of a search at a given `size`
_PREVIEW_PIXELS, _PREVIEW_SIDE = 16 * 10**6, 16_384


class _Job(NamedTuple):
    source: bytes | pages.Page
    options: Options


class _Metrics:
    def __init__(self) -> None:
        self.registry = own = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter("spot_requests", "Replies", ["status", "model"], registry=own)
        self.words = prometheus.Counter("spot_words", "Words read", registry=own)
        self.seconds = prometheus.Histogram("spot_request_seconds", "Time to a reply with words", registry=own)
        self.in_flight = prometheus.Gauge("spot_requests_in_flight", "Requests admitted and not answered", registry=own)
        prometheus.ProcessCollector(registry=own)


class _Routes:
    def __init__(self, models: AliasFollower, token: str | None, capacity: int) -> None:
        self._models, self._token = models, token
        self._spool, self._admission = uploads.Spool(), Admission(capacity)
        self._metrics = _Metrics()
        self._metrics.in_flight.set_function(lambda: self._admission.requests.admitted)

    @asynccontextmanager
    async def _admitted(self, request: Request, spotter: Spotter) -> AsyncIterator[_Job]:
        """Once the body is whole and there is memory to decode it."""
        admission = self._admission
        try:
            guard.check_caller(request, self._token)
            async with (
                self._spool.received(request) as body,
                admission.requests.taken(1),
                admission.file_bytes.taken(body.tell()),
            ):
                content, fields = await uploads.unpacked(request, body)
                page, values = schema.parameters([*request.query_params.multi_items(), *fields])
                source = content if page is None else pages.Page(content, page)
                options = spotter.options.changed(spotter.config, values)
                decoding = await to_completion(asyncio.to_thread(sources.decoding_bytes, source))
                async with admission.pixel_bytes.taken(decoding + _SEARCH_BYTES * (options.size or 0) ** 2):
                    yield _Job(source, options)
        except SpotError as error:
            raise HTTPException(400, str(error)) from error

    async def read(self, request: Request) -> Response:
        """Find and read the words of one image, or of one page."""
        began = time.perf_counter()
        spotter, source = self._models.current
        try:
            async with self._admitted(request, spotter) as job:
                is_alone = self._admission.requests.admitted == 1
                reading = spotter.submit(job.source, job.options, is_alone=is_alone)
                result = await to_completion(asyncio.wrap_future(reading))
            reply = JSONResponse(result.to_row(), 400 if result.error else 200)
            if not result.error:
                self._metrics.words.inc(len(result.words))
                self._metrics.seconds.observe(time.perf_counter() - began)
        except HTTPException as refusal:
            reply = await _refused(request, spotter, refusal)
        self._metrics.requests.labels(reply.status_code, spotter.model).inc()
        reply.headers["X-Model"] = quote(source if source.startswith("models:/") else spotter.model, ":/@")
        return reply

    async def preview(self, request: Request) -> Response:
        """The picture that `/v1/read` sees, as a JPEG of 16 megapixels at most.

        The headers `X-Width` and `X-Height` give its full size, and `X-Pages` the number of the file's pages.
        """
        spotter = self._models.current.spotter
        try:
            async with self._admitted(request, spotter) as job:
                return await to_completion(asyncio.to_thread(_preview, job.source))
        except HTTPException as refusal:
            return await _refused(request, spotter, refusal)

    async def health(self) -> dict[str, str | None]:
        """The model in service, and why it is not the alias's, if it is not."""
        spotter, source = self._models.current
        registered = source if source.startswith("models:/") else None
        return {"status": "ok", "model": spotter.model, "registered": registered, "warning": self._models.fault}

    async def metrics(self, request: Request) -> Response:
        """The answering replica's counters, for Prometheus."""
        guard.check_caller(request, self._token)
        return Response(prometheus.generate_latest(self._metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)


async def _refused(request: Request, spotter: Spotter, refusal: HTTPException) -> JSONResponse:
    await uploads.discard_rest(request)
    row = Result(None, spotter.model, error=refusal.detail).to_row()
    return JSONResponse(row, refusal.status_code, refusal.headers)


def _preview(source: bytes | pages.Page) -> Response:
    with sources.loaded(source) as loaded:
        image = sources.pixels(loaded)
        height, width = image.shape[:2]
        scale = min(math.sqrt(_PREVIEW_PIXELS / (width * height)), _PREVIEW_SIDE / max(width, height))
        if scale < 1:
            image = resized(image, max(int(width * scale), 1), max(int(height * scale), 1))
    page_count = pages.count(source.content) if isinstance(source, pages.Page) else 1
    headers = {"X-Width": str(width), "X-Height": str(height), "X-Pages": str(page_count)}
    return Response(images.encode(image), headers=headers, media_type="image/jpeg")


def make_api(models: AliasFollower, token: str | None, capacity: int) -> FastAPI:
    """`capacity` requests may be read or wait to be; more are refused."""
    routes = _Routes(models, token, capacity)
    api = FastAPI(title="spotting", version=version("spotting"), docs_url=None, redoc_url=None)
    bearer = [Security(HTTPBearer(auto_error=False))]
    api.post(
        "/v1/read",
        dependencies=bearer,
        responses={200: {"model": schema.Row, "description": "The words"}, **schema.REFUSALS},
        openapi_extra=schema.request(),
    )(routes.read)
    api.post(
        "/v1/preview",
        dependencies=bearer,
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}}, "description": "The picture"}, **schema.REFUSALS},
        openapi_extra=schema.request("page"),
    )(routes.preview)
    api.get("/healthz")(routes.health)
    api.get("/metrics", response_class=Response)(routes.metrics)
    add_site(api)
    return api
