"""Runs exported graphs on the CPU with OpenVINO, without importing PyTorch."""

import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import numpy as np

from spotting.errors import SpotError
from spotting.geometry.resampling import Picture
from spotting.inference.graph_cache import cached
from spotting.io import images
from spotting.models.folder import EIGHT_BIT, SEVEN_BIT, ModelFolder

# Importing OpenVINO sends a usage report through this package; without it, OpenVINO uses a stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# OpenVINO's binding builds its tables on first use, and two threads doing so at once deadlock with the GIL.
_FIRST_CALL = threading.Lock()
_RARE = ("cjk_reader",)  # stages that are compiled only when first needed


def _graph_suffix(abilities: list[str]) -> str:
    """Processors with bfloat16 also have 8-bit products that cannot overflow. Other x86 ones may not."""
    if "BF16" in abilities:
        return EIGHT_BIT
    return SEVEN_BIT if platform.machine() in ("x86_64", "AMD64") else ""


class GraphEngine:
    """`streams` threads may run at once, sharing `threads` cores. Precision is as low as the processor suits."""

    def __init__(self, folder: ModelFolder, threads: int, streams: int) -> None:
        self._core = openvino.Core()
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._settings = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "bf16" if "BF16" in abilities else "f32",
            # Several processes on one machine would all pin themselves to its first cores.
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": 1500,
        }
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self._key = repr((folder.identity, openvino.__version__, processor, abilities, self._settings)).encode()
        graphs, suffix = folder.graphs, _graph_suffix(abilities)
        chosen = {stage: graphs.get(stage + suffix, path) for stage, path in graphs.items() if "." not in stage}
        compiler = ThreadPoolExecutor(threads)
        self._stages = {
            stage: cache(partial(self._compile, graph))
            if stage in _RARE
            else compiler.submit(self._compile, graph).result
            for stage, graph in chosen.items()
        }
        compiler.shutdown(wait=False)
        self._folder, self._own = folder, threading.local()

    def _compile(self, graph: Path) -> openvino.CompiledModel:
        return cached(
            self._key + graph.read_bytes(),
            lambda: self._core.compile_model(graph, "CPU", self._settings),
            lambda compiled: compiled.export_model().getvalue(),
            lambda content: self._core.import_model(content, "CPU", self._settings),
        )

    def picture(self, image: bytes | np.ndarray) -> np.ndarray:
        return images.decode(image) if isinstance(image, bytes) else image

    def run(self, stage: str, *inputs: Picture) -> list[np.ndarray]:
        requests = vars(self._own)
        is_first = stage not in requests
        with _FIRST_CALL if is_first else nullcontext():
            if is_first:
                requests[stage] = self._compiled(stage).create_infer_request()
            return list(requests[stage].infer(inputs, share_inputs=True, share_outputs=True).to_tuple())

    def _compiled(self, stage: str) -> openvino.CompiledModel:
        try:
            return self._stages[stage]()
        except (RuntimeError, KeyError) as error:
            raise SpotError(f"{self._folder.path}: its graphs or weights are damaged") from error
