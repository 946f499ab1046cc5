"""Runs a network's stages with PyTorch, on a GPU or the CPU."""

import threading
from collections import defaultdict
from concurrent.futures import Future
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
        if not self._is_resident:
            return images.decode(image) if isinstance(image, bytes) else image
        if isinstance(image, bytes):
            if (decoded := self._jpeg(image)) is not None:
                return decoded
            image = images.decode(image)
        return self._tensor(image)

    def _jpeg(self, content: bytes) -> Tensor | None:
        """None for all that the usual decoder should read, or explain."""
        from torchvision.io import ImageReadMode, decode_jpeg

        if not images.is_plain_jpeg(content):
            return None
        try:
            data = torch.frombuffer(bytearray(content), dtype=torch.uint8)
            return decode_jpeg(data, ImageReadMode.RGB, self._device).permute(1, 2, 0)
        except RuntimeError:
            return None

    def _tensor(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):
            return array
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device, non_blocking=True)

    def run(self, stage: str, *inputs: Any) -> list[Any]:
        call = _Call(stage, [self._tensor(part) for part in inputs], Future())
        with self._queueing:
            self._waiting.append(call)
        # Whichever thread gets the device runs every call that is waiting.
        with self._running:
            if not call.outputs.done():
                with self._queueing:
                    calls, self._waiting = self._waiting, []
                for group in self._groups(calls):
                    self._run_together(group)
        return call.outputs.result()

    def _groups(self, calls: list[_Call]) -> list[list[_Call]]:
        alike: dict[Any, list[list[_Call]]] = defaultdict(list)
        for call in calls:
            # A stage that is not a module takes one image and gives a row for each word.
            can_share = self._is_resident and isinstance(getattr(self._network, call.stage), nn.Module)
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
                outputs = self._compiled.get(stage, getattr(self._network, stage))(*inputs)
                outputs = [part if at == kept else part.float().cpu().numpy() for at, part in enumerate(outputs)]
        except BaseException as error:
            for call in calls:
                call.outputs.set_exception(error)
            return
        for call, end, count in zip(calls, np.cumsum(counts).tolist(), counts, strict=True):
            call.outputs.set_result(outputs if len(calls) == 1 else [part[end - count : end] for part in outputs])
