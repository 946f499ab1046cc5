import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn

from spotting_pipelines.serving.api import make_api
from spotting_pipelines.serving.following import AliasFollower


@pytest.fixture(scope="session")
def api_server():
    """The routes on a plain HTTP server in this process, so that a test can hold the Spotter."""

    @contextmanager
    def running(spotter, token=None, capacity=24):
        api = make_api(AliasFollower("glass-fast", lambda _: spotter), token, capacity)
        server = uvicorn.Server(uvicorn.Config(api, log_config=None, ws="none", timeout_graceful_shutdown=5))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join(10)

    return running
