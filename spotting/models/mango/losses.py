"""Equations 7 and 8. Words with character boxes also train the two attentions; the rest train recognition alone."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotting.geometry import outlines
from spotting.models.mango.heads import Attended, Reader
from spotting.models.mango.windows import Windows
from spotting.models.sampling import to_device

_GROUPS = 3  # of windows of similar size, to save on padding


@dataclass(frozen=True, slots=True)
class WordTargets:
    """N words to read, each from one occupied cell. Positions are pixels of the map's picture."""

    owners: np.ndarray
    truths: np.ndarray  # outlines
    guesses: np.ndarray  # the same, as a detector might give them
    cells: np.ndarray  # (N, 1, 2)
    classes: np.ndarray
    lengths: np.ndarray
    chars: np.ndarray  # (N, longest, 4, 2), or NaN


def words_of(batch: dict[str, Tensor], *names: str) -> list[np.ndarray]:
    """Where ignored text covers everything, one pixel without text stands in, so that each weight gets a gradient."""
    parts = [batch[f"words.{name}"].numpy() for name in names]
    if len(parts[0]):
        return parts
    fills = [np.nan if name == "chars" else 0 for name in names]
    return [np.full((1, *part.shape[1:]), fill, part.dtype) for part, fill in zip(parts, fills, strict=True)]


def dice(predicted: Tensor, true: Tensor) -> Tensor:
    """The Dice loss of each mask (..., h, w), with squared terms as in V-Net."""
    overlap, size = (predicted * true).sum((-2, -1)), (predicted.square() + true.square()).sum((-2, -1))
    return 1 - (2 * overlap + 1) / (size + 1)


def reading_losses(reader: Reader, maps: Tensor, stride: np.ndarray, targets: WordTargets) -> dict[str, Tensor]:
    """Each word's losses, (N,), from `maps` (B, H, W, C)."""
    _, height, width, channels = maps.shape
    flat, windows = maps.reshape(-1, channels), Windows.around(targets.guesses, stride, np.array([width, height]))
    groups = [part for part in np.array_split(np.argsort(windows.sizes.prod(1)), _GROUPS) if len(part)]
    sequences, parts = [], []
    for group in groups:
        own, first = windows[group], targets.owners[group, None] * height * width
        places, at_cells = own.places(width) + first[..., None], own.places_of(targets.cells[group], width) + first
        features, cells = (F.embedding(to_device(index, maps), flat) for index in (places, at_cells))
        planes, lengths = to_device(own.planes(targets.guesses[group]), maps), to_device(targets.lengths[group], maps)
        attended = reader.attend(features, planes, cells, lengths)
        sequences.append(attended.sequence)
        parts.append(_attention_losses(attended, own, targets.truths[group], targets.chars[group], lengths))
    order = to_device(np.argsort(np.concatenate(groups)), maps)
    losses = {name: torch.cat([part[name] for part in parts])[order] for name in parts[0]}
    logits = reader.decode(torch.cat(sequences)[order]).float()
    classes = np.pad(targets.classes.astype(np.int64), ((0, 0), (0, reader.slots - targets.classes.shape[1])))
    classes[np.arange(reader.slots) > targets.lengths[:, None]] = -100  # slots after the end are never read
    return losses | {"text": F.cross_entropy(logits.mT, to_device(classes, maps), reduction="none").sum(1)}


def _attention_losses(
    attended: Attended, windows: Windows, truths: np.ndarray, chars: np.ndarray, lengths: Tensor
) -> dict[str, Tensor]:
    has_box = ~np.isnan(chars[:, :, 0, 0])
    is_boxed, slots = to_device(has_box[:, 0], lengths), chars.shape[1]
    instance = to_device(windows.masks(outlines.to_polygons(truths)[:, None])[:, 0], lengths)
    characters = dice(attended.characters[:, :slots], to_device(windows.masks(chars), lengths))
    # Slots past the text's end should attend to nothing.
    spare = attended.characters[:, slots:].square().sum((2, 3))
    losses = {
        "instance": dice(attended.instance, instance) * is_boxed,
        "characters": (characters.sum(1) + (spare / (spare + 1)).sum(1)) / (lengths + 1) * is_boxed,
    }
    if attended.counts is not None:
        wanted = to_device(_column_counts(windows.local(chars)[..., 0], windows.shape[1]), lengths)
        astray = (attended.counts - wanted).square().sum(1) / (lengths + 1) * is_boxed
        total = F.smooth_l1_loss(attended.counts.sum(1), lengths.float(), reduction="none", beta=0.3)
        losses["count"] = 6 * astray + total
    return losses


def _column_counts(x: np.ndarray, columns: int) -> np.ndarray:
    """(N, columns): a bump that adds up to 1 in the middle of each character, from its corners' `x` (N, L, 4)."""
    centres, reach = x.mean(2, keepdims=True), np.maximum(0.35 * np.abs(x @ (-0.5, 0.5, 0.5, -0.5))[..., None], 0.9)
    passed = np.sin(((np.arange(columns + 1) - centres) / reach).clip(-1, 1) * np.pi / 2) / 2
    return np.nansum(np.diff(passed), 1).astype(np.float32)


def mean_losses(each: dict[str, Tensor], lengths: np.ndarray) -> dict[str, Tensor]:
    """A word's text loss is divided by the root of its length, so that neither long nor short words dominate."""
    weights = to_device(np.maximum(lengths, 2).astype(np.float32) ** -0.5, each["text"])
    return {name: (loss * weights if name == "text" else loss).mean() for name, loss in each.items()}
