"""Muon for the hidden layers' matrices and AdamW for everything else, or the papers' SGD."""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from spotting.training.recipe import Recipe

_MOMENTUM = 0.95


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values flattened, at the size of an AdamW step.

    PyTorch's own takes no convolution kernels, and handles matrices one by one.
    """

    def __init__(self, weights: list[nn.Parameter], weight_decay: float, dtype: torch.dtype) -> None:
        alike = defaultdict(list)
        for weight in weights:
            alike[weight.shape].append(weight)
        super().__init__([{"params": group} for group in alike.values()], {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients, state = torch.stack([weight.grad for weight in weights]).flatten(2), self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            ahead = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
            updates = _orthogonalised(ahead, self._dtype).reshape(-1, *weights[0].shape).unbind()
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates, alpha=-group["lr"] * 0.2 * max(ahead.shape[1:]) ** 0.5)


def _orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Five Newton-Schulz steps bring every singular value of (count, rows, columns) near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    wide = (wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return (wide.mT if is_tall else wide).float()


def make_optimizers(network: nn.Module, recipe: Recipe, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Layers named `*_input` and `*_output` deal in classes or coordinates, which Muon does not suit."""
    learned = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    if recipe.optimizer == "sgd":
        return [torch.optim.SGD(learned.values(), momentum=0.9, weight_decay=recipe.weight_decay)]
    hidden: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    by_class: list[nn.Parameter] = []
    for name, weight in learned.items():
        if recipe.class_rate != 1 and ".class_" in name:
            by_class.append(weight)
            continue
        is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= 16 and not re.search(r"_(out|in)put\.", name)
        (hidden if is_hidden else others).append(weight)
    groups: list[dict[str, Any]] = [{"params": others}]
    groups += [{"params": by_class, "rate": recipe.class_rate}] if by_class else []
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    return [Muon(hidden, recipe.weight_decay, dtype), adam] if hidden else [adam]
