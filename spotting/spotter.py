"""The one reader that the Python API, the commands and the MLflow model all wrap."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from PIL import Image

from spotting.errors import ImageError, SpotError
from spotting.inference.devices import chosen_device
from spotting.io import containers, files, pages
from spotting.io.sources import Source, expand, held_bytes, keep, loaded, reference
from spotting.io.threads import Budget, in_order
from spotting.models import Engine, architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import DEFAULT_MODEL, SHIPPED, ModelFolder
from spotting.options import Options, OptionValues
from spotting.results import Result, arranged

_IMAGES_ON_A_GPU = 16  # at once; their calls share batches
_WAITING_BYTES = 128 * 2**20  # of images that `read_many` has taken ahead
# The source that lies between a file's bytes and its words.
_READING_CODE = (
    "spotter.py",
    "options.py",
    "results.py",
    "io/sources.py",
    "io/images.py",
    "io/pixels.py",
    "io/pages.py",
    "io/pdf.py",
    "geometry/**/*.py",
    "inference/**/*.py",
    "models/**/*.py",
    "text/**/*.py",
    "text/*.npy",
)


class _Placement(NamedTuple):
    """As it was asked for, so that another machine makes its own choices."""

    device: str
    threads: int | None
    compiled: bool


class Spotter:
    """Finds and reads words. Safe to share between threads, and to pickle.

    spotter = Spotter.load()
    print(spotter.read("street.jpg").text)
    """

    def __init__(self, config: ModelConfig, model: str, make_engine: Callable[[int], Engine], threads: int = 1) -> None:
        """`make_engine` gives an engine for that many images at once. `Spotter.load` is the usual way in."""
        self.config, self.model = config, model
        self.options = Options(min_score=config.min_score)
        self._architecture = architecture(config)
        self._make_engine, self._threads = make_engine, threads
        self._engines: dict[int, Engine] = {}
        # Spare threads decode and post-process while the others wait for the engine.
        self._pool_size = threads + 2 * (threads > 1)
        self._pool = ThreadPoolExecutor(self._pool_size, "spotter")
        self._origin: tuple[ModelFolder, _Placement] | None = None

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | ModelFolder = DEFAULT_MODEL,
        *,
        device: str = "auto",
        threads: int | None = None,
        compiled: bool = False,
        **options: Unpack[OptionValues],
    ) -> "Spotter":
        """Load a shipped model by name, a model folder, or a registered model as `models:/NAME@ALIAS`.

        `device` is `cpu`, `cuda` or `cuda:N`; `auto` takes a GPU where there is one. `threads` defaults to every core.
        `compiled` puts PyTorch's stages through `torch.compile`, which takes minutes to start.
        `options` are the defaults for `read` and `read_many`: see `spotting.options`.
        """
        folder = model if isinstance(model, ModelFolder) else ModelFolder.find(os.fspath(model))
        spotter = cls._on(folder, _Placement(device, threads, compiled))
        spotter.options = Options.of(spotter.config, options)
        spotter.config = replace(spotter.config, min_score=spotter.options.min_score or 0.0)
        return spotter

    @classmethod
    def _on(cls, folder: ModelFolder, placement: _Placement) -> "Spotter":
        config, model = folder.config, model_id(folder)
        device, cores = chosen_device(placement.device), placement.threads or usable_cores()
        if device == "cpu" and folder.graphs:
            from spotting.inference.graph_engine import GraphEngine

            spotter = cls(config, model, lambda streams: GraphEngine(folder, cores, streams), cores)
        else:
            from spotting.inference.torch_engine import TorchEngine

            engine = TorchEngine.load(folder, device, compiled=placement.compiled)
            spotter = cls(config, model, lambda _: engine, 1 if device == "cpu" else _IMAGES_ON_A_GPU)
        spotter._origin = folder, placement
        return spotter

    def __reduce__(self) -> tuple[Any, ...]:
        """A shipped model travels as its name. Any other travels whole, as the far side may not reach its folder."""
        if self._origin is None:
            raise TypeError("only a Spotter from Spotter.load can be pickled")
        folder, placement = self._origin
        model = folder.path.name if folder.path.parent == SHIPPED else folder.contents()
        return (
            _unpickle,
            (model, folder.identity, self.model, placement),
            {"config": self.config, "options": self.options},
        )

    def read(self, image: Source, *, page: int | None = None, **options: Unpack[OptionValues]) -> Result:
        """Read a path or URL, a file's bytes, a PIL image, or an array (height, width, 3) of RGB bytes.

        A file of several pages needs `page`, from 1, or the path `FILE#page=N`. Raises ImageError if it cannot be read.
        """
        result = self._read(_one_image(image, page), self._engine(1), self.options.changed(self.config, options))
        if result.error:
            raise ImageError(f"{result.path}: {result.error}" if result.path else result.error)
        return result

    def read_many(self, sources: Iterable[Source], **options: Unpack[OptionValues]) -> Iterator[Result]:
        """Read an image on each core, giving results in order. A bad image gives a result with its `error`.

        The path of a document or an archive gives a result for each page or image in it.
        """
        if isinstance(sources, str | bytes | os.PathLike | Image.Image):
            raise TypeError("read_many takes a list of images; use read for one")
        return self._read_all(chain.from_iterable(map(expand, sources)), self.options.changed(self.config, options))

    def _read_all(self, images: Iterator[Source], options: Options) -> Iterator[Result]:
        if self._threads == 1:
            yield from (self._read(image, self._engine(1), options) for image in images)
            return
        first = deque(islice(images, 2))
        if len(first) == 1:
            yield self._read(first.pop(), self._engine(1), options)
            return
        waiting = Budget(_WAITING_BYTES)

        def started(image: Source) -> Future[Result]:
            waiting.acquire(size := held_bytes(image))
            future = self._pool.submit(self._read, image, self._engine(self._threads), options)
            future.add_done_callback(lambda _: waiting.release(size))
            return future

        taken = (first.popleft() for _ in range(len(first)))
        yield from in_order(map(started, chain(taken, images)), 2 * self._pool_size)

    def submit(self, source: Source, options: Options, *, is_alone: bool = False) -> Future[Result]:
        """Start reading one image on the spotter's threads, keeping no copy. One that `is_alone` gets every core."""
        engine = self._engine(1 if is_alone else self._threads)
        return self._pool.submit(self._read, source, engine, options, is_drawable=False)

    def _engine(self, streams: int) -> Engine:
        if streams not in self._engines:
            self._engines[streams] = self._make_engine(streams)
        return self._engines[streams]

    def _read(self, source: Source, engine: Engine, options: Options, is_drawable: bool = True) -> Result:
        ref = reference(source)
        path, version = (files.printable(ref.path), ref.version) if ref else (None, None)
        try:
            with loaded(ref or source) as image:
                picture = engine.picture(image)
                words, (height, width) = self._architecture.predict(engine, picture, options), picture.shape[:2]
                token = keep(image) if is_drawable and not ref else None
                del image, picture  # before their memory is handed on
        except ImageError as error:
            return Result(path, self.model, version, error=str(error))
        found = arranged(options.corrected(words), options.lines)
        return Result(path, self.model, version, width, height, **found, image_token=token)


def _one_image(source: Source, page: int | None) -> Source:
    """The one image that a source names, or else its error."""
    if (ref := reference(source)) is None:
        if page is None:
            return source
        if not isinstance(source, bytes | bytearray | memoryview):
            raise TypeError("page goes with a path or a file's bytes")
        return pages.Page(bytes(source), page)
    if page is not None or ref.page is not None or ref.version is None:
        return ref if page is None else ref._replace(page=page)
    if ref.member is None and containers.is_archive(ref.path):
        return ref._replace(error="an archive; name one of its images as FILE#MEMBER, or use read_many")
    is_document = ref.member is None and containers.is_container(ref.path)
    found = list(containers.contents(ref.file)) if is_document else containers.pages_of(ref)
    if len(found) > 1:
        return ref._replace(error=f"the file has {len(found):,} pages; name one as FILE#page=N, or use read_many")
    return found[0]


_unpickled: dict[tuple[int, str, _Placement], Spotter] = {}


def _unpickle(model: str | dict[str, bytes], identity: str, known_as: str, placement: _Placement) -> Spotter:
    """Pools of processes send the Spotter with every task, so copies share the engines of the last one loaded."""
    key = os.getpid(), known_as, placement  # a forked child does not have its parent's threads
    if (shared := _unpickled.get(key)) is None:
        folder = ModelFolder.find(model) if isinstance(model, str) else ModelFolder.from_files(model)
        if folder.identity != identity:
            raise SpotError(f"this Spotter was pickled with {identity}, but this release ships {folder.identity}")
        _unpickled.clear()
        shared = _unpickled[key] = Spotter._on(folder, placement)
    spotter = object.__new__(Spotter)
    vars(spotter).update(vars(shared))
    return spotter


def model_id(folder: ModelFolder) -> str:
    """A result's `model`: the identity of the weights and config, a dot, and a digest of graphs and reading code."""
    digest = hashlib.sha256(_reading_code_digest())
    for stage, graph in folder.graphs.items():
        digest.update(stage.encode())
        digest.update(graph.read_bytes())
    return f"{folder.identity}.{digest.hexdigest()[:8]}"


@cache
def _reading_code_digest() -> bytes:
    """Of the source itself, since a version number can be forgotten."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for pattern in _READING_CODE:
        for path in sorted(package.glob(pattern), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.digest()


def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores
