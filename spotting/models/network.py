"""The PyTorch side of the model interface, and its weights on disk."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from spotting.errors import SpotError
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import CONFIG, WEIGHTS, ModelFolder, config_file


@dataclass(frozen=True, slots=True)
class Stage:
    """A step of inference: the network's child of the same name, with inputs to trace it by."""

    example: tuple[Tensor, ...]
    free_axes: tuple[tuple[int, ...], ...]  # for each input, the axes whose size varies
    eight_bit: tuple[str, ...] = ()  # its parts whose convolutions and linear layers may run in 8 bits


class Network(nn.Module):
    feature_outputs: ClassVar[dict[str, int]] = {"detector": 1, "glyphs": 0}
    """Which output of a stage is a feature map, and so need not leave the device."""

    def forward(self, batch: dict[str, Tensor], words: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Weighted losses by name, reading about `words` words. Every weight gets a gradient, even with no text.

        Tensors of `batch` whose names start with `words.` are on the CPU, the rest on the network's device.
        """
        raise NotImplementedError

    def stages(self) -> dict[str, Stage]:
        """What is exported. A network without stages runs on PyTorch."""
        return {}

    def adoptable(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Another architecture's weights, under the names that the parts it shares have here."""
        return weights


def save_network(network: Network, config: ModelConfig) -> ModelFolder:
    """A temporary model folder, without graphs."""
    # Half precision, but for biases and norm statistics, which are few and can be out of its range.
    state = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in network.state_dict().items()}
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
    return ModelFolder.from_files({WEIGHTS: weights, CONFIG: config_file(config)})


def load_network(folder: ModelFolder) -> Network:
    network = architecture(folder.config).network()
    try:
        network.load_state_dict(safetensors.torch.load_file(folder.weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise SpotError(f"{folder.weights}: damaged, or not the weights that the config describes") from error
    return network.eval()


def placed(network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def fold_norms(network: Network) -> Network:
    """For reading only, in place: each batch norm that follows a convolution goes into its weights."""
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())
    return network


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
