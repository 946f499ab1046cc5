"""Who may call."""

import ipaddress
import secrets

from fastapi import HTTPException, Request

TOKEN_VARIABLE = "SPOT_API_TOKEN"


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def check_caller(request: Request, token: str | None) -> None:
    """Without a token, only this machine may call, and only by a loopback name: a web page may rebind any other."""
    if not token:
        server_host, _ = request.scope.get("server") or (None, None)
        if not (is_loopback(server_host) and is_loopback(request.url.hostname)):
            raise HTTPException(403, f"the service answers only on loopback until {TOKEN_VARIABLE} is set")
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    challenge = {"WWW-Authenticate": "Bearer"}
    if scheme.lower() != "bearer":
        raise HTTPException(401, "send the API token as `Authorization: Bearer TOKEN`", challenge)
    if not secrets.compare_digest(given.strip().encode("latin-1"), token.encode()):
        raise HTTPException(401, "the API token is wrong", challenge)
