"""Who may call, and how much they may send."""

import asyncio
import ipaddress
import secrets
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

TOKEN_VARIABLE = "SPOT_API_TOKEN"
MAX_BODY = 64 * 2**20
UPLOAD_SECONDS, _MAX_FIELD = 60, 2**20


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_caller(request: Request, token: str | None) -> None:
    """Without a token, only this machine may call, and only by a loopback name: a web page may rebind any other."""
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode("latin-1"), token.encode()):
            raise HTTPException(
                401, "send the API token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
            )
    elif not (is_loopback((request.scope.get("server") or [None])[0]) and is_loopback(request.url.hostname)):
        raise HTTPException(403, f"the service answers only on loopback until {TOKEN_VARIABLE} is set")


async def upload(request: Request) -> tuple[bytes, list[tuple[str, str]]]:
    """The image, as the whole body or the one file of a form, and the form's other fields."""
    body = await _body(request)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return body, []

    async def stream() -> AsyncGenerator[bytes]:
        yield body

    try:
        form = await MultiPartParser(request.headers, stream(), max_files=1, max_part_size=_MAX_FIELD).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"not a form with one image: {getattr(error, 'message', error)}") from error
    try:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if not files:
            raise HTTPException(400, "the form holds no file")
        return await files[0].read(), [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
    finally:
        await form.close()


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body is over the limit of {MAX_BODY >> 20} MiB")
    if int(request.headers.get("content-length") or 0) > MAX_BODY:
        raise too_large
    parts, size = [], 0
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for part in request.stream():
                if (size := size + len(part)) > MAX_BODY:
                    raise too_large
                parts.append(part)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"the body did not arrive within {UPLOAD_SECONDS} s") from error
    return b"".join(parts)
