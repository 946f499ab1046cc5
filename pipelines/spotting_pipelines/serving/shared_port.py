"""On the embedded Ray, replicas take connections from one shared socket: Serve's proxy costs a quarter of the rate.

The process that starts the service owns the socket, so connections wait in its backlog while a replica is replaced.
"""

import asyncio
import os
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spotting import SpotError
from spotting_pipelines.serving.guard import UPLOAD_SECONDS

_BACKLOG, _IDLE_SECONDS = 2048, 90


@contextmanager
def lent_port(host: str, port: int) -> Iterator[str]:
    """Listens there. Gives the path, open to this user alone, at which a `Listener` borrows the socket."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        shared = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SpotError(f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}") from error

    class Lend(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            socket.send_fds(self.request, [b"."], [shared.fileno()])

    with (
        shared,
        tempfile.TemporaryDirectory(prefix="spot-") as folder,
        socketserver.UnixStreamServer(path := os.path.join(folder, "port"), Lend) as lender,
    ):
        threading.Thread(target=lender.serve_forever, daemon=True).start()
        try:
            yield path
        finally:
            lender.shutdown()


class Listener:
    """Answers on the running event loop. With over `share` requests in flight, it has its callers connect anew.

    Otherwise they would stay with this replica while others stood idle.
    """

    def __init__(self, api: ASGIApp, lender: str, share: float) -> None:
        self._api, self._share, self.in_flight = api, share, 0
        with socket.socket(socket.AF_UNIX) as borrower:
            borrower.connect(lender)
            [descriptor] = socket.recv_fds(borrower, 1, 1)[1]
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server.serve([socket.socket(fileno=descriptor)]))

    def check(self) -> None:
        if self._serving.done():
            raise RuntimeError("the replica has stopped listening") from self._serving.exception()

    async def close(self) -> None:
        """Requests in flight are answered first."""
        self._server.should_exit = True
        await self._serving

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_sending = True

        async def received() -> Message:
            nonlocal is_sending
            is_sending = (message := await receive()).get("more_body", False)
            return message

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start" and self.in_flight > self._share:
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            await send({**message, "more_body": True})

        self.in_flight += 1
        try:
            await self._api(scope, received, reply)
        finally:
            self.in_flight -= 1
        # Closing on a caller that is still sending would reset its connection, and lose it the refusal.
        with suppress(TimeoutError):
            async with asyncio.timeout(UPLOAD_SECONDS):
                while is_sending:
                    await received()
        await send({"type": "http.response.body"})
