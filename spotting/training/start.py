"""The weights that a run starts from."""

import safetensors.torch
import torch
from torch import Tensor

from spotting.errors import SpotError
from spotting.io import files
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.models.network import Network, load_network
from spotting.synth.fonts import FontLibrary
from spotting.training.new_classes import moved_rows
from spotting.training.recipe import Recipe
from spotting.training.run import Run


def starting_network(run: Run, is_resumed: bool) -> Network:
    recipe = run.recipe
    torch.manual_seed(recipe.seed)
    network = architecture(recipe.model).network()
    if is_resumed:
        return network
    if run.start:
        start = ModelFolder.find(run.start_model)
        network.load_state_dict(_by_character(load_network(start).state_dict(), start.config, network, recipe))
    elif recipe.pretrained.startswith("timm/") or recipe.pretrained.endswith(".safetensors"):
        _adopt(network, _imagenet_weights(recipe.pretrained, network), recipe.pretrained)
    elif recipe.pretrained:
        _adopt(network, _weights_of(recipe.pretrained, network, recipe), recipe.pretrained)
    for part, _, model in (entry.partition("=") for entry in recipe.borrowed):
        weights = _weights_of(model, network, recipe)
        _adopt(network, {name: tensor for name, tensor in weights.items() if name.startswith(f"{part}.")}, model)
    if recipe.learns == "reader" and not run.start:
        # Crops come without the detector's features, so the weights that take them in would go stale.
        torch.nn.init.zeros_(network.get_parameter("reader.widen.weight"))
    return network


def _weights_of(model: str, network: Network, recipe: Recipe) -> dict[str, Tensor]:
    source = ModelFolder.find(model)
    return _by_character(network.adoptable(safetensors.torch.load_file(source.weights)), source.config, network, recipe)


def _by_character(
    weights: dict[str, Tensor], source: ModelConfig, network: Network, recipe: Recipe
) -> dict[str, Tensor]:
    """Moves the rows of each `class_*` layer to the recipe's charset, with new rows for new characters."""
    moved: dict[str, Tensor] = {}
    for name, fresh in network.state_dict().items():
        is_by_class = ".class_" in name and name.endswith(".weight")
        if not is_by_class or name not in weights or weights[name].shape[1:] != fresh.shape[1:]:
            continue
        part, bias = name.partition(".")[0], name.removesuffix("weight") + "bias"
        known, wanted = source.charset_of(part) or source.charset, recipe.model.charset_of(part)
        if known != wanted:
            rows = weights[name].float().flatten(1), weights.get(bias, torch.zeros(len(known) + 1))
            new_weight, new_bias = moved_rows(*rows, known, wanted, FontLibrary(recipe.assets.fonts))
            moved |= {name: new_weight.reshape(fresh.shape)} | ({bias: new_bias} if bias in weights else {})
    return weights | moved


def _imagenet_weights(name: str, network: Network) -> dict[str, Tensor]:
    """Those of a timm ResNet, from a file or from Hugging Face."""
    place = next((place for place, _ in network.named_modules() if place.endswith(".resnet")), "")
    try:
        weights = safetensors.torch.load(files.read_bytes(name if name.endswith(".safetensors") else _downloaded(name)))
    except (OSError, safetensors.SafetensorError) as error:
        raise SpotError(f"{name}: cannot be read as pretrained weights: {error}") from error
    return {f"{place}.{key}": value for key, value in weights.items()}


def _downloaded(name: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "model.safetensors")
    except OSError as error:
        raise SpotError(
            f"{name}: cannot be downloaded from Hugging Face; give a copy with --set pretrained=FILE.safetensors, "
            'or do without with --set pretrained=""'
        ) from error


def _adopt(network: Network, weights: dict[str, Tensor], source: str) -> None:
    """Takes each top-level part's weights where all that the two models have in common fit."""
    own = network.state_dict()
    shared = own.keys() & weights.keys()
    misfits = {name.partition(".")[0] for name in shared if own[name].shape != weights[name].shape}
    if not (taken := {name: weights[name] for name in shared if name.partition(".")[0] not in misfits}):
        raise SpotError(f'pretrained = "{source}": no part of it fits this model; --set pretrained="" does without')
    network.load_state_dict(taken, strict=False)
