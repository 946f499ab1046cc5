"""Request bodies. Until one is whole and admitted, it lies in a temporary file and keeps no other waiting."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from spotting_pipelines.serving.admission import overloaded

MAX_BODY = 64 * 2**20
UPLOAD_SECONDS = 60
_MAX_SPOOLED = 4 * 2**30  # all the bodies of one replica
_IN_MEMORY = 2**19  # a body up to this size needs no file
_MAX_FIELDS = 2**20  # a form's text, in all
_PAUSE_SECONDS = 2


class Spool:
    def __init__(self) -> None:
        self._size = 0

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[IO[bytes]]:
        """The whole body, with its position at the end."""
        too_large = HTTPException(413, f"the body is over the limit of {MAX_BODY >> 20} MiB")
        if int(request.headers.get("content-length") or 0) > MAX_BODY:
            raise too_large
        size = 0
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as body:
            try:
                async for part in _parts(request):
                    size += len(part)
                    self._size += len(part)
                    if size > MAX_BODY:
                        raise too_large
                    if self._size > _MAX_SPOOLED:
                        raise overloaded()
                    body.write(part)
                yield body
            finally:
                self._size -= size


async def _parts(request: Request) -> AsyncIterator[bytes]:
    deadline = asyncio.get_running_loop().time() + UPLOAD_SECONDS
    stream = request.stream()
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                part = await anext(stream, None)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, f"the body did not arrive within {UPLOAD_SECONDS} s") from error
        if part is None:
            return
        yield part


async def discard_rest(request: Request) -> None:
    """Closing on a caller that is still sending would reset its connection, and lose it the refusal."""
    if request.headers.get("connection", "").lower() != "close" and request.scope["http_version"] != "1.0":
        return
    # Starlette raises RuntimeError where nothing is left.
    with suppress(TimeoutError, ClientDisconnect, RuntimeError):
        async with asyncio.timeout(UPLOAD_SECONDS):
            stream = request.stream()
            while await asyncio.wait_for(anext(stream, None), _PAUSE_SECONDS) is not None:
                pass


async def unpacked(request: Request, body: IO[bytes]) -> tuple[bytes, list[tuple[str, str]]]:
    """The image, as the whole body or the one file of a form, and the form's other fields."""
    body.seek(0)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return body.read(), []

    async def stream() -> AsyncGenerator[bytes]:
        while part := body.read(_IN_MEMORY):
            yield part

    try:
        form = await MultiPartParser(request.headers, stream(), max_files=1, max_part_size=_MAX_FIELDS).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"not a form with one image: {getattr(error, 'message', error)}") from error
    try:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        fields = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
        if not files:
            raise HTTPException(400, "the form holds no file")
        if sum(len(value) for _, value in fields) > _MAX_FIELDS:
            raise HTTPException(413, f"the form's text is over the limit of {_MAX_FIELDS >> 20} MiB")
        return await files[0].read(), fields
    finally:
        await form.close()
