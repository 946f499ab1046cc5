"""Runs exported graphs on the CPU with OpenVINO, without importing PyTorch."""

import sys
import threading
from contextlib import nullcontext

import numpy as np

from spotting.errors import SpotError
from spotting.models.folder import EIGHT_BIT, ModelFolder

# Importing OpenVINO sends a usage report through this package; without it, OpenVINO uses a stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# OpenVINO's binding builds its tables on first use, and two threads doing so at once deadlock with the GIL.
_FIRST_CALL = threading.Lock()


class GraphEngine:
    """`streams` threads may run at once, sharing `threads` cores. Precision is as low as the processor suits."""

    def __init__(self, folder: ModelFolder, threads: int, streams: int) -> None:
        core = openvino.Core()
        has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        settings = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16 else "f32",
            # Several processes on one machine would all pin themselves to its first cores.
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": 1500,
        }
        # Processors with bfloat16 also have 8-bit products that cannot overflow; older ones do not.
        graphs, preferred = folder.graphs, EIGHT_BIT if has_bfloat16 else ""
        chosen = {name: graphs.get(name + preferred, path) for name, path in graphs.items() if EIGHT_BIT not in name}
        try:
            self._stages = {name: core.compile_model(path, "CPU", settings) for name, path in chosen.items()}
        except RuntimeError as error:
            raise SpotError(f"{folder.path}: its graphs or weights are damaged") from error
        self._own = threading.local()

    def run(self, stage: str, *inputs: np.ndarray) -> list[np.ndarray]:
        requests = vars(self._own)
        is_first = stage not in requests
        with _FIRST_CALL if is_first else nullcontext():
            if is_first:
                requests[stage] = self._stages[stage].create_infer_request()
            return list(requests[stage].infer(inputs, share_inputs=True, share_outputs=True).to_tuple())
