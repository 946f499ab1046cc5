"""The model that a replica serves. It follows a registry alias, and keeps the old model if the new one fails."""

import logging
import shutil
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spotting import Spotter
from spotting.models.folder import ModelFolder
from spotting_pipelines.tracking import registry

_POLL_SECONDS, _RETRY_SECONDS = 2.0, 20.0
_logger = logging.getLogger("ray.serve")


class Served(NamedTuple):
    spotter: Spotter
    source: str  # a registered version's URI, or the model as it was given


class AliasFollower:
    def __init__(self, model: str, load: Callable[[ModelFolder], Spotter]) -> None:
        self._model, self._load = model, load
        self.current = self._loaded(registry.pinned(model))
        self.fault: str | None = None
        if self.current.source != model:
            threading.Thread(target=self._follow, daemon=True).start()

    def _loaded(self, source: str) -> Served:
        folder = registry.find_model(source)
        spotter = self._load(folder)
        if source.startswith("models:/"):
            weakref.finalize(spotter, shutil.rmtree, folder.path, ignore_errors=True)
        blank = np.zeros((64, 64, 3), np.uint8)
        for is_alone in (True, False):
            spotter.submit(blank, spotter.options, is_alone=is_alone).result()
        return Served(spotter, source)

    def _follow(self) -> None:
        failed: str | None = None  # the version that did not load
        retry_at = 0.0
        while True:
            time.sleep(_POLL_SECONDS)
            wanted = None
            try:
                wanted = registry.pinned(self._model)
                if wanted == failed and time.monotonic() < retry_at:
                    continue
                if wanted != self.current.source:
                    self.current = self._loaded(wanted)
                self.fault = failed = None
            except Exception as error:
                _logger.warning("Still serving %s: %s", self.current.source, error)
                self.fault = f"{wanted} does not load" if wanted else "the registry does not give the alias"
                failed, retry_at = wanted, time.monotonic() + _RETRY_SECONDS
