"""Operators on rotated boxes, from stock PyTorch. Boxes are (..., 5): cx, cy, w, h and degrees, as in `geometry`."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_PAIRS = 2**24  # compared at once
_LARGEST_LOG_SCALE = math.log(1000 / 16)


def points_in(boxes: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """x and y of the places `u` along and `v` down each box, from -0.5 to 0.5. All three broadcast."""
    cx, cy, w, h, angle = boxes.unbind(-1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    return cx + u * w * cos + v * h * sin, cy - u * w * sin + v * h * cos


def in_frame(boxes: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `points_in`."""
    cx, cy, w, h, angle = boxes.unbind(-1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    return ((x - cx) * cos - (y - cy) * sin) / w, ((x - cx) * sin + (y - cy) * cos) / h


def iou(first: Tensor, second: Tensor) -> Tensor:
    """(N,), pair by pair.

    In its own frame the second box is the unit square. Clamping the first box's boundary into that square leaves
    the boundary of their intersection, whose area is the integral of x over y (Green's theorem).
    """
    u, v = first.new_tensor([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]])
    x, y = in_frame(second[:, None], *points_in(first[:, None], u, v))  # (N, 4): where each edge starts
    run, rise = x.roll(-1, 1) - x, y.roll(-1, 1) - y

    # A clamped edge bends only where it crosses the line of one of the square's sides.
    crossings = [(side - start) / step for start, step in ((x, run), (y, rise)) for side in (-0.5, 0.5)]
    bends = torch.stack(crossings, 2).nan_to_num(0).clamp(0, 1).sort(2).values  # (N, 4, 4), as shares of the edge
    shares = F.pad(F.pad(bends, (1, 0), value=0), (0, 1), value=1)  # with its two ends
    clamped_x = (x[..., None] + run[..., None] * shares).clamp(-0.5, 0.5)
    clamped_y = (y[..., None] + rise[..., None] * shares).clamp(-0.5, 0.5)

    first_area, second_area = first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]
    intersection = torch.trapezoid(clamped_x, clamped_y).sum(1).clamp(min=0) * second_area
    return intersection / (first_area + second_area - intersection)


def overlaps(first: Tensor, second: Tensor, least: float, among: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs with an IoU over `least`: their rows in `first`, their rows in `second`, and the IoU.

    `among` (N, M) marks the only pairs that matter.
    """
    step, found = _PAIRS // max(len(second), 1), []
    for start in range(0, max(len(first), 1), step):
        part = first[start : start + step]
        is_candidate = _may_overlap(part, second, least)
        rows, columns = (is_candidate if among is None else is_candidate & among[start : start + step]).nonzero().T
        values = iou(part[rows], second[columns])
        found.append([item[values > least] for item in (rows + start, columns, values)])
    rows, columns, values = map(torch.cat, zip(*found, strict=True))
    return rows, columns, values


def _may_overlap(first: Tensor, second: Tensor, least: float) -> Tensor:
    """(N, M). Two boxes share no more than their upright bounds do, which rules out most pairs cheaply."""
    (first_low, first_high), (second_low, second_high) = _bounds(first), _bounds(second)
    across, down = (
        first_high[:, axis, None].minimum(second_high[:, axis]) - first_low[:, axis, None].maximum(second_low[:, axis])
        for axis in (0, 1)
    )
    first_area, second_area = first[:, 2, None] * first[:, 3, None], second[:, 2] * second[:, 3]
    most_shared = (across.relu_() * down.relu_()).minimum(first_area.minimum(second_area))
    return most_shared * (1 + least) > least * (first_area + second_area)


def _bounds(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 2) twice: the least and the greatest x and y."""
    turn, sides = boxes[:, 4:].deg2rad(), boxes[:, 2:4]
    reach = (sides * turn.cos().abs() + sides.flip(1) * turn.sin().abs()) / 2
    return boxes[:, :2] - reach, boxes[:, :2] + reach


def best_matches(boxes: Tensor, truths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each box: its best IoU, that truth, and whether no box fits some truth better."""
    rows, columns, values = overlaps(boxes, truths, 0.15)
    best = boxes.new_zeros(len(boxes)).scatter_reduce(0, rows, values, "amax")
    best_of_truth = boxes.new_zeros(len(truths)).scatter_reduce(0, columns, values, "amax")
    matches, is_nearest = torch.zeros_like(best, dtype=torch.long), torch.zeros_like(best, dtype=torch.bool)
    matches[rows[values == best[rows]]] = columns[values == best[rows]]
    is_nearest[rows[values >= best_of_truth[columns] - 1e-4]] = True
    return best, matches, is_nearest


def nms(boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None = None) -> Tensor:
    """The boxes that no better, kept box of their group overlaps by more than `threshold`, best first."""
    order = scores.argsort(descending=True, stable=True)
    groups = torch.zeros_like(order) if groups is None else groups[order]
    rivals = (groups[:, None] == groups).triu(1)
    rows, columns, _ = (part.cpu().numpy() for part in overlaps(boxes[order], boxes[order], threshold, rivals))
    kept, starts = np.ones(len(boxes), bool), np.searchsorted(rows, np.arange(len(boxes) + 1))
    for row in np.unique(rows):
        if kept[row]:
            kept[columns[starts[row] : starts[row + 1]]] = False
    return order[torch.from_numpy(kept).to(order.device)]


def roi_align(features: Tensor, boxes: Tensor, size: tuple[int, int], stride: int) -> Tensor:
    """(N, C, *size) from one image's `features` (C, H, W), with 2 x 2 samples in each bin."""
    v, u = ((torch.arange(2 * side, device=boxes.device) + 0.5) / (2 * side) - 0.5 for side in size)
    x, y = points_in(boxes[:, None, None], u, v[:, None])
    grid = torch.stack([x / features.shape[2], y / features.shape[1]], -1) * (2 / stride) - 1
    samples = F.grid_sample(features[None].float(), grid.flatten(0, 1)[None], align_corners=False)
    return F.avg_pool2d(samples[0].unflatten(1, (len(boxes), 2 * size[0])).transpose(0, 1), 2)


def pyramid_align(levels: list[Tensor], boxes: Tensor, side: int) -> Tensor:
    """As `roi_align`, each box from the level of P2 to P5 that suits its size."""
    chosen = (2 + (boxes[:, 2:4].prod(1).sqrt() / 224).log2()).floor().clamp(0, 3)
    pooled = boxes.new_zeros(len(boxes), len(levels[0]), side, side)
    for level in chosen.unique().long().tolist():
        pooled[chosen == level] = roi_align(levels[level], boxes[chosen == level], (side, side), 4 << level)
    return pooled


def encoded(boxes: Tensor, truths: Tensor) -> Tensor:
    """(N, 5): each truth's centre in the box's own frame, the logs of its size ratios, and its turn in radians."""
    turn = (180 - (180 - truths[:, 4] + boxes[:, 4]) % 360).deg2rad()
    ratios = (truths[:, 2:4] / boxes[:, 2:4]).log()
    return torch.stack([*in_frame(boxes, truths[:, 0], truths[:, 1]), *ratios.unbind(1), turn], 1)


def decoded(boxes: Tensor, deltas: Tensor) -> Tensor:
    sizes = (boxes[:, 2:4] * deltas[:, 2:4].clamp(max=_LARGEST_LOG_SCALE).exp()).clamp(min=1)
    centre = points_in(boxes, deltas[:, 0], deltas[:, 1])
    return torch.stack([*centre, *sizes.unbind(1), boxes[:, 4] + deltas[:, 4].rad2deg()], 1)


def flipped(boxes: Tensor, chosen: Tensor) -> Tensor:
    return boxes + F.pad(180.0 * chosen[:, None], (4, 0))
