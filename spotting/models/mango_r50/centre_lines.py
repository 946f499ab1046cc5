"""From the centre-line map to words: each connected region, the cells that it occupies, and its outline."""

from dataclasses import dataclass

import cv2
import numpy as np

from spotting.geometry import outlines
from spotting.geometry.boxes import RotatedBox, axes, upright
from spotting.models.dense.targets import cores
from spotting.models.mango.grid import MU

STRIDE = 4
_FEWEST_PIXELS = 24
_END_MARGIN, _SIDE_MARGIN = 0.75, 0.75  # in thicknesses of the line. They undo `cores`, which leaves 0.4 of the height
_LEAST_BOW = 0.3  # in thicknesses; a line that bends less is straight


@dataclass(frozen=True, slots=True)
class CentreLine:
    pixels: np.ndarray  # (P, 2): their centres
    score: float

    def cells(self, grid: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Equation 2: the numbers of the cells over MU, or of the best one, and their occupation ratios."""
        cell_size = np.array([width, height]) / grid
        numbers, shared = np.unique((self.pixels // cell_size).astype(np.int64) @ (1, grid), return_counts=True)
        ratios = np.minimum(shared / min(cell_size.prod(), len(self.pixels)), 1)
        is_kept = (ratios > MU) | (np.arange(len(ratios)) == ratios.argmax())
        return numbers[is_kept], ratios[is_kept]

    def surroundings(self) -> RotatedBox:
        """A box that holds the word. It lies along the line, and does not point left."""
        offsets = self.pixels - self.pixels.mean(0)
        angle = float(np.angle(np.square(offsets @ (1, -1j)).sum(), deg=True)) / 2  # of the principal axis
        region, _ = self.outline(angle)
        return RotatedBox.around(outlines.to_polygons(outlines.grown(region[None], np.full(4, 0.2)))[0])

    def outline(self, angle: float) -> tuple[np.ndarray, bool]:
        """The word's outline (2, RIBS, 2) if it reads along `angle`, and whether it is curved."""
        origin, frame = self.pixels.mean(0), axes(angle)
        along, down = ((self.pixels - origin) @ frame.T).T
        start, end = along.min() - 0.5, along.max() + 0.5
        places = np.linspace(start, end, outlines.RIBS)

        # The middle of the line is a parabola in that frame.
        bend, slope, offset = np.linalg.lstsq(np.vander(along, 3), down)[0]
        thickness = np.sqrt(12 * np.var(down - np.polyval([bend, slope, offset], along)) + 1)  # of an even band
        is_curved = bool(abs(bend) * (end - start) ** 2 / 4 > _LEAST_BOW * thickness and end - start > 4 * thickness)
        if not is_curved:
            bend = slope = offset = 0.0
        middle = np.stack([places, np.polyval([bend, slope, offset], places)], 1)  # (RIBS, 2)
        slopes = 2 * bend * places + slope
        half_rib = np.stack([-slopes, np.ones_like(slopes)], 1) * (thickness / 2 / (1 + slopes**2))[:, None]
        core = np.stack([middle - half_rib, middle + half_rib]) @ frame + origin
        margins = np.array([_END_MARGIN, _END_MARGIN, _SIDE_MARGIN, _SIDE_MARGIN])
        return outlines.grown(core[None], margins)[0], is_curved


def find(logits: np.ndarray) -> list[CentreLine]:
    """The connected regions of `logits` (H/4, W/4), at full size, since a thin line gives the word's height."""
    chances = cv2.resize((1 + np.tanh(logits / 2)) / 2, None, fx=STRIDE, fy=STRIDE)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((chances > 0.5).view(np.uint8), connectivity=4)
    lines = []
    for label, (left, top, width, height, area) in enumerate(boxes.tolist()):
        if label and area >= _FEWEST_PIXELS:
            window = np.s_[top : top + height, left : left + width]
            is_own = labels[window] == label
            pixels = np.argwhere(is_own)[:, ::-1] + (left + 0.5, top + 0.5)
            lines.append(CentreLine(pixels, float(chances[window][is_own].mean())))
    return lines


def of_whole(width: int, height: int) -> CentreLine:
    """That of a word which fills the picture."""
    [core] = cores(outlines.from_quads(upright((0, 0), (width, height))[None]))
    (left, top), (right, bottom) = np.floor(core[0, 0]).clip(0), np.ceil(core[1, -1]).clip(1, (width, height))
    return CentreLine(np.mgrid[left:right, top:bottom].reshape(2, -1).T + 0.5, 1.0)


def reading_angle(masks: np.ndarray, box: RotatedBox) -> float:
    """The quarter turn of `box` that best follows the attention, `masks` (characters, h, w), from first to last.

    With under two characters, it is the one nearest to level.
    """
    heading = np.array([1.0, 0.0])
    if len(masks) > 1:
        rows, columns = masks.shape[1:]
        places = np.stack(np.meshgrid(np.arange(columns) * box.w / columns, np.arange(rows) * box.h / rows), 2)
        first, last = (np.average(places, (0, 1), mask + 1e-9) for mask in masks[[0, -1]])
        heading = (last - first) @ axes(box.angle)
    return max((box.angle + turn for turn in (0, 90, 180, -90)), key=lambda angle: heading @ axes(angle)[0])
