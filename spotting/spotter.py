"""The one reader that the Python API, the commands and the MLflow model all wrap."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from spotting import files, images
from spotting.errors import ImageError, SpotError
from spotting.models import Engine, architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import DEFAULT_MODEL, ModelFolder
from spotting.reading_order import into_lines
from spotting.results import Result

Source = str | os.PathLike[str] | files.Entry | bytes | np.ndarray | Image.Image


class Spotter:
    """Finds and reads words. Safe to share between threads.

    spotter = Spotter.load()
    print(spotter.read("street.jpg").text)
    """

    def __init__(self, config: ModelConfig, model: str, make_engine: Callable[[int], Engine], threads: int = 1) -> None:
        """`make_engine` gives an engine for that many images at once. `Spotter.load` is the usual way in."""
        self.config, self.model = config, model
        self._architecture = architecture(config)
        self._make_engine, self._threads = make_engine, threads
        self._engines: dict[int, Engine] = {}

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str = "auto",
        threads: int | None = None,
        min_score: float | None = None,
    ) -> "Spotter":
        """Load a shipped model by name, or a model folder.

        `device` is `cpu`, `cuda` or `cuda:N`; `auto` takes a GPU where there is one. `threads` defaults to every core.
        """
        folder, cores = ModelFolder.find(os.fspath(model)), threads or usable_cores()
        config = folder.config if min_score is None else replace(folder.config, min_score=min_score)
        device = _choose_device(device)
        if device == "cpu" and folder.graphs:
            from spotting.runtime.graph_engine import GraphEngine

            return cls(config, folder.identity, lambda streams: GraphEngine(folder, cores, streams), cores)
        import torch

        from spotting.models.network import load_network, placed
        from spotting.runtime.torch_engine import TorchEngine

        engine = TorchEngine(placed(load_network(folder), torch.device(device)))
        return cls(config, folder.identity, lambda _: engine, 1 if device == "cpu" else min(cores, 8))

    def read(self, image: Source) -> Result:
        """Read a path or URL, a file's bytes, a PIL image, or an array (height, width, 3) of RGB bytes.

        Raises ImageError if it cannot be decoded.
        """
        result = self._read(image, self._engine(1))
        if result.error:
            raise ImageError(f"{result.path}: {result.error}" if result.path else result.error)
        return result

    def read_many(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Read an image on each core, giving results in order. A bad image gives a result with its `error`."""
        if isinstance(sources, str | bytes):
            raise TypeError("read_many takes a list of images; use read for one")
        is_single = isinstance(sources, list) and len(sources) == 1
        streams = 1 if is_single else self._threads
        engine = self._engine(streams)
        if streams == 1:
            yield from (self._read(source, engine) for source in sources)
            return
        pending: deque[Future[Result]] = deque()
        # Spare threads decode and post-process while the others wait for the engine.
        with ThreadPoolExecutor(streams + 2) as pool:
            for source in sources:
                pending.append(pool.submit(self._read, source, engine))
                if len(pending) > 4 * streams:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _engine(self, streams: int) -> Engine:
        if streams not in self._engines:
            self._engines[streams] = self._make_engine(streams)
        return self._engines[streams]

    def _read(self, source: Source, engine: Engine) -> Result:
        path = version = None
        try:
            if isinstance(source, str | os.PathLike):
                path = os.fspath(source)
                source = files.describe(path)
            if isinstance(source, files.Entry):
                path, version = files.printable(source.path), source.version
                source = images.fetch(source.path)
            image = _pixels(source)
        except ImageError as error:
            return Result(path, self.model, version, error=str(error))
        lines = into_lines(self._architecture.predict(engine, image, self.config.min_score))
        words = [word for line in lines for word in line]
        text = "\n".join(" ".join(word.text for word in line) for line in lines)
        return Result(path, self.model, version, image.shape[1], image.shape[0], words, text)


def _pixels(source: bytes | np.ndarray | Image.Image) -> np.ndarray:
    if isinstance(source, bytes):
        return images.decode(source)
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or not source.size or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)):
            raise ImageError(f"expected uint8 of shape (height, width[, 3 or 4]), not {source.dtype} {source.shape}")
        return source if source.shape[2:] == (3,) else images.to_rgb(Image.fromarray(source))
    if isinstance(source, Image.Image):
        return images.to_rgb(ImageOps.exif_transpose(source))
    raise TypeError(f"cannot read a {type(source).__name__}; give a path, bytes, an array or a PIL image")


def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def _choose_device(device: str) -> str:
    # Importing PyTorch takes over a second, so it is asked only on machines with NVIDIA's driver.
    if device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi")):
        return "cpu"
    if device != "auto" and device.partition(":")[0] != "cuda":
        raise SpotError(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N")
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not torch.cuda.is_available():
        raise SpotError(f"device {device!r}: PyTorch finds no GPU")
    return device
