"""Runs a network's stages with PyTorch, on a GPU or the CPU."""

import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spotting.io import images
from spotting.models import sampling  # noqa: F401 (it gives `resampling` its tensor forms)
from spotting.models.folder import ModelFolder
from spotting.models.network import Network, fold_norms, has_fast_bfloat16, load_network, placed

_BATCH_ELEMENTS = 2**25  # of a stage's first input: 16 pictures of 1152 x 656


class _Call(NamedTuple):
    stage: str
    inputs: list[Tensor]
    outputs: Future[list[Any]]


class TorchEngine:
    """With `is_resident`, the default on a GPU, pictures and feature maps stay on the device.

    `half` is the 16-bit type to compute in: by default float16 on a GPU, and none on a CPU.
    Calls that threads make while the device is busy are run together, grouped by stage and size.
    """

    def __init__(
        self, network: Network, is_resident: bool | None = None, compiled: bool = False, half: torch.dtype | None = None
    ) -> None:
        self._network, self._device = network.eval(), next(network.parameters()).device
        self._is_resident = self._device.type == "cuda" if is_resident is None else is_resident
        self._compiled = {
            name: torch.compile(part, dynamic=True) for name, part in network.named_children() if compiled
        }
        self._half = half or (torch.float16 if self._device.type == "cuda" else None)
        self._waiting: list[_Call] = []
        self._queueing, self._running = threading.Lock(), threading.Lock()
        # cuDNN plans each shape again in every thread, so one thread owns the device.
        self._owner = ThreadPoolExecutor(1, "device") if self._is_resident else None

    @classmethod
    def load(cls, folder: ModelFolder, device: str, **settings: Any) -> "TorchEngine":
        """On a network of its own, which it can simplify."""
        network = placed(fold_norms(load_network(folder)), place := torch.device(device))
        # A compact model that is here for want of graphs stays in single precision, as their reference.
        if place.type == "cpu" and not network.stages() and has_fast_bfloat16(place):
            settings.setdefault("half", torch.bfloat16)
        engine = cls(network, **settings)
        for layer in network.modules():
            # Otherwise each call would convert each weight.
            if engine._half and isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(engine._half)
        return engine

    def picture(self, image: bytes | np.ndarray) -> Any:
        """Decoded on the host: torchvision's GPU decoder is shared, and is not safe across threads."""
        pixels = images.decode(image) if isinstance(image, bytes) else image
        return self._tensor(pixels) if self._is_resident else pixels

    def _tensor(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):
            return array
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device, non_blocking=True)

    def run(self, stage: str, *inputs: Any) -> list[Any]:
        call = _Call(stage, [self._tensor(part) for part in inputs], Future())
        with self._queueing:
            self._waiting.append(call)
        if self._owner:
            self._owner.submit(self._run_waiting)
        else:
            self._run_waiting()
        return call.outputs.result()

    def _run_waiting(self) -> None:
        with self._running:
            with self._queueing:
                calls, self._waiting = self._waiting, []
            for group in self._groups(calls):
                self._run_together(group)

    def _can_share(self, stage: str) -> bool:
        """A stage that is not a module takes one image and gives a row for each word."""
        return self._is_resident and isinstance(getattr(self._network, stage), nn.Module)

    def _groups(self, calls: list[_Call]) -> list[list[_Call]]:
        alike: dict[Any, list[list[_Call]]] = defaultdict(list)
        for call in calls:
            can_share = self._can_share(call.stage)
            groups = alike[(call.stage, *(part.shape[1:] for part in call.inputs)) if can_share else id(call)]
            if not groups or sum(one.inputs[0].numel() for one in (*groups[-1], call)) > _BATCH_ELEMENTS:
                groups.append([])
            groups[-1].append(call)
        return [group for groups in alike.values() for group in groups]

    def _run_together(self, calls: list[_Call]) -> None:
        stage, counts = calls[0].stage, [len(call.inputs[0]) for call in calls]
        kept = self._network.feature_outputs.get(stage) if self._is_resident else None
        try:
            with torch.inference_mode(), torch.autocast(self._device.type, self._half, self._half is not None):
                inputs = [torch.cat(parts) for parts in zip(*(call.inputs for call in calls), strict=True)]
                is_filled = self._can_share(stage) and stage != "detector"
                inputs = [_filled(part) for part in inputs] if is_filled else inputs
                outputs = self._compiled.get(stage, getattr(self._network, stage))(*inputs)
                outputs = [part if at == kept else part.float().cpu().numpy() for at, part in enumerate(outputs)]
        except BaseException as error:
            for call in calls:
                call.outputs.set_exception(error)
            return
        for call, end, count in zip(calls, np.cumsum(counts).tolist(), counts, strict=True):
            call.outputs.set_result(
                [part[end - count : end] for part in outputs] if self._can_share(stage) else outputs
            )


def _filled(batch: Tensor) -> Tensor:
    """With its last row repeated up to a power of two, so that the device meets few shapes."""
    spare = (1 << (len(batch) - 1).bit_length()) - len(batch)
    return torch.cat([batch, batch[-1:].expand(spare, *batch.shape[1:])])
