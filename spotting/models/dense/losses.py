"""Weighted losses. None of them waits for the device."""

import torch.nn.functional as F
from torch import Tensor

from spotting.models.dense import layout


def sine_squared(predicted_axis: Tensor, true_axis: Tensor) -> Tensor:
    """GLASS's angle loss (equation 4), on axes (..., 2) given as the cosine and sine of twice the angle.

    For unit vectors this is sin^2 of the angle between the boxes. Letting the prediction leave the unit circle
    gives it a gradient at 90 degrees, where sin^2 of a bare angle has none.
    """
    return (predicted_axis - true_axis).square().sum(-1) / 4


def detection(fields: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """`fields` is the detector's output, (B, h, w, 2 * 2 * FIELDS)."""
    cells = fields.unflatten(3, (2, 2, layout.FIELDS))
    logits = cells[..., layout.CORE].transpose(2, 3).reshape(batch["core"].shape).float()
    core, weight = batch["core"] / 255, batch["weight"] / 100
    chance, mass = logits.sigmoid(), (core * weight).sum()
    cross_entropy = F.binary_cross_entropy_with_logits(logits, core, weight, reduction="sum")
    dice = 1 - (2 * (chance * core * weight).sum() + 1) / (((chance.square() + core.square()) * weight).sum() + 1)

    scene, row, column = batch["anchors"].unbind(1)
    place = ((scene * fields.shape[1] + row // 2) * fields.shape[2] + column // 2) * 4 + row % 2 * 2 + column % 2
    predicted, true = fields.reshape(-1, layout.FIELDS).index_select(0, place).float(), batch["boxes"]
    error, count = F.smooth_l1_loss(predicted, true, reduction="none", beta=0.02).sum(0), max(len(true), 1)
    box = 2 * error[layout.OFFSET].sum() + 2 * error[layout.LOG_HEIGHT] + error[layout.REACH] + error[layout.SLANT]
    agreement = (predicted[:, layout.DIRECTION] * true[:, layout.DIRECTION]).sum(1)
    return {
        "core": cross_entropy / (mass + 0.01 * core.numel()) + 2 * dice,
        "box": box / count,
        "angle": 6 * sine_squared(predicted[:, layout.AXIS], true[:, layout.AXIS]).sum() / count,
        "direction": 0.4 * F.softplus(-agreement).sum() / count,
    }
