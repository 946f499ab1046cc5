"""Tells a remote store's passing faults from its lasting ones."""

import time
from collections.abc import Callable
from typing import Any

RETRY_SECONDS = 600


def with_retries[T](action: Callable[..., T], *arguments: Any) -> T:
    """Waits out a remote store's passing faults, beyond its client's own few retries."""
    deadline, pause = time.monotonic() + RETRY_SECONDS, 0.5
    while True:
        try:
            return action(*arguments)
        except Exception as error:
            if not _is_passing(error) or time.monotonic() > deadline:
                raise
        time.sleep(pause := min(2 * pause, 15))


def _is_passing(error: BaseException | None) -> bool:
    """A broken connection, a timeout, or an answer that asks for another try."""
    while error:
        status = (getattr(error, "response", None) or {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status:
            return bool(status >= 500 or status in (408, 429))
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if kinds & {"ConnectionError", "TimeoutError", "HTTPClientError", "ClientPayloadError", "IncompleteReadError"}:
            return True
        error = error.__cause__
    return False


def is_denied_object(error: PermissionError) -> bool:
    """Whether S3 knows the caller and refuses one object, as for an archived one. Otherwise the keys are wrong."""
    code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code in ("AccessDenied", "InvalidObjectState", "403")
