"""Which device to compute on. Importing PyTorch takes over a second, so it is asked only where there may be a GPU."""

import logging
import shutil

from spotting.errors import SpotError

_logger = logging.getLogger(__name__)


def gpu_fault(device: str = "cuda") -> str | None:
    """Why PyTorch cannot compute on that GPU, if it cannot. It also lists GPUs that are too old for its kernels."""
    import torch

    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


def chosen_device(device: str = "auto") -> str:
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU that works, or else the CPU."""
    if device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi")):
        return "cpu"
    if device == "auto":
        if fault := gpu_fault():
            _logger.warning("The GPU is left unused: %s", fault)
        return "cpu" if fault else "cuda"
    if device.partition(":")[0] != "cuda":
        raise SpotError(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N")
    if fault := gpu_fault(device):
        raise SpotError(f"device {device!r}: {fault}")
    return device
