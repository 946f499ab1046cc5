"""All that a run needs to go on: weights, their average, the optimisers and the budget spent."""

import copy

import safetensors.torch
import torch
from torch import Tensor

from spotting.errors import SpotError
from spotting.models.network import Network, has_fast_bfloat16, placed
from spotting.training.optimizer import make_optimizers
from spotting.training.recipe import Recipe

FORMAT_VERSION = 1
_TIMES = ("seconds", "wall_seconds", "saved_at")
_NEW_CLASS_RATE = 15.0  # new rows have far to go, and at this rate the known ones would be shaken loose


class TrainingState:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        device: torch.device,
        fixed_norms: bool = False,
        known_classes: dict[str, int] | None = None,
    ) -> None:
        """With `fixed_norms`, batch norms keep their statistics, which a few narrow examples would spoil.

        A reader's classes after its `known_classes` are new, and learn faster.
        """
        self.device = device
        self.is_mixed = recipe.precision == "bf16" or (recipe.precision == "auto" and has_fast_bfloat16(device))
        self.network = placed(network, device).train(not fixed_norms)
        parts = dict(self.network.named_modules())
        others = [name for name, _ in self.network.named_children() if recipe.learns not in ("all", name)]
        for name in (*recipe.frozen, *others):
            if name not in parts:
                known = ", ".join(dict(self.network.named_children()))
                raise SpotError(f"frozen: {recipe.model.architecture} has no part {name!r}; it has {known}")
            parts[name].eval().requires_grad_(False)
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        dtype = torch.bfloat16 if self.is_mixed else torch.float32
        self.optimizers = make_optimizers(self.network, recipe, dtype)
        self.step, self.seconds = 0, 0.0  # of steps alone
        self.wall_seconds, self.saved_at = 0.0, 0.0  # at the last checkpoint: all the time spent, and the time of day
        self._ema = recipe.ema
        self._new_rows = [
            weight.detach()[known:]
            for reader, known in (known_classes or {}).items()
            for weight in parts[f"{reader}.class_output"].parameters()
        ]
        fixed = tuple(f"{name}." for name in (*recipe.frozen, *others))
        self._current, self._averaged = (
            [
                tensor
                for name, tensor in module.state_dict().items()
                if tensor.is_floating_point() and not name.startswith(fixed)
            ]
            for module in (self.network, self.average)
        )

    def update(self, learning_rate: float) -> None:
        """Take one step along the gradients."""
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5.0)
        earlier_rows = [rows.clone() for rows in self._new_rows]
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get("rate", 1)
            optimizer.step()
            optimizer.zero_grad()
        for rows, earlier in zip(self._new_rows, earlier_rows, strict=True):
            rows.lerp_(earlier, 1 - _NEW_CLASS_RATE)
        self.step += 1
        # Early on, the average looks back over the last tenth of the run.
        torch._foreach_lerp_(self._averaged, self._current, max(1 - self._ema, 9 / (self.step + 9)))

    def is_finite(self) -> bool:
        return bool(torch.stack(torch._foreach_norm(self._current)).isfinite().all())

    def to_bytes(self) -> bytes:
        tensors = {name: torch.tensor(getattr(self, name), dtype=torch.float64) for name in _TIMES}
        tensors["step"] = torch.tensor(self.step)
        tensors |= self.network.state_dict(prefix="network.") | self.average.state_dict(prefix="average.")
        for number, optimizer in enumerate(self.optimizers):
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}.{index}.{name}": value for name, value in moments.items()}
        plain = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        return safetensors.torch.save(plain, {"format_version": str(FORMAT_VERSION)})

    def restore(self, checkpoint: bytes) -> None:
        tensors = safetensors.torch.load(checkpoint)

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.step, self.seconds = int(tensors["step"]), float(tensors["seconds"])
        self.wall_seconds = float(tensors.get("wall_seconds", self.seconds))
        self.saved_at = float(tensors.get("saved_at", 0))
        self.network.load_state_dict(under("network."))
        self.average.load_state_dict(under("average."))
        for number, optimizer in enumerate(self.optimizers):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            state = {}
            for index, weight in enumerate(weights):
                # Fused kernels need each moment laid out like its weight.
                if moments := under(f"optimizer{number}.{index}."):
                    state[index] = {
                        name: torch.empty_like(weight).copy_(value) if value.shape == weight.shape else value
                        for name, value in moments.items()
                    }
            optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
