"""Runs a network's stages with PyTorch, on a GPU or the CPU."""

import numpy as np
import torch

from spotting.models.network import Network


class TorchEngine:
    def __init__(self, network: Network) -> None:
        self._network = network.eval()
        self._device = next(network.parameters()).device

    def run(self, stage: str, *inputs: np.ndarray) -> list[np.ndarray]:
        tensors = [torch.from_numpy(array).to(self._device) for array in inputs]
        with torch.inference_mode():
            outputs = getattr(self._network, stage)(*tensors)
            return [output.float().contiguous().cpu().numpy() for output in outputs]
