"""The weights that a run starts from."""

import safetensors.torch
import torch
from torch import Tensor

from spotting.errors import SpotError
from spotting.models import architecture
from spotting.models.folder import ModelFolder
from spotting.models.network import Network, load_network
from spotting.training.run import Run

_UNSEEN_LOGIT = -6.0


def starting_network(run: Run, is_resumed: bool) -> Network:
    recipe = run.recipe
    torch.manual_seed(recipe.seed)
    network = architecture(recipe.model).network()
    if is_resumed:
        return network
    if run.start:
        start = ModelFolder.find(run.start_model)
        network.load_state_dict(_by_character(load_network(start).state_dict(), start.config.charset, network, run))
    elif recipe.pretrained.startswith("timm/"):
        _adopt(network, _imagenet_weights(recipe.pretrained, network), recipe.pretrained)
    elif recipe.pretrained:
        source = ModelFolder.find(recipe.pretrained)
        weights = network.adoptable(safetensors.torch.load_file(source.weights))
        _adopt(network, _by_character(weights, source.config.charset, network, run), recipe.pretrained)
    return network


def _by_character(weights: dict[str, Tensor], charset: str, network: Network, run: Run) -> dict[str, Tensor]:
    """Moves the rows of each `class_*` layer to the run's charset. New characters start out never being chosen."""
    rows = torch.tensor([0, *(charset.find(character) + 1 or -1 for character in run.recipe.model.charset)])
    moved = {}
    for name, fresh in network.state_dict().items():
        if ".class_" in name and name in weights and weights[name].shape[1:] == fresh.shape[1:]:
            moved[name] = weights[name].float()[rows]
            moved[name][rows < 0] = _UNSEEN_LOGIT if fresh.ndim == 1 else fresh[rows < 0] * 0.1
    return weights | moved


def _imagenet_weights(name: str, network: Network) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    place = next((place for place, _ in network.named_modules() if place.endswith(".resnet")), "")
    try:
        weights = safetensors.torch.load_file(hf_hub_download(name, "model.safetensors"))
    except OSError as error:
        raise SpotError(f'{name}: cannot be downloaded from Hugging Face; --set pretrained="" does without') from error
    return {f"{place}.{key}": value for key, value in weights.items()}


def _adopt(network: Network, weights: dict[str, Tensor], source: str) -> None:
    """Takes each top-level part's weights where all that the two models have in common fit."""
    own = network.state_dict()
    shared = own.keys() & weights.keys()
    misfits = {name.partition(".")[0] for name in shared if own[name].shape != weights[name].shape}
    if not (taken := {name: weights[name] for name in shared if name.partition(".")[0] not in misfits}):
        raise SpotError(f'pretrained = "{source}": no part of it fits this model; --set pretrained="" does without')
    network.load_state_dict(taken, strict=False)
