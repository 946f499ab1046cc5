"""Composes scenes: blocks of text placed on a ground so that none covers another."""

from functools import lru_cache

import cv2
import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import rotation, scaling, transform, translation, upright
from spotting.geometry.resampling import warp
from spotting.synth.assets import Assets
from spotting.synth.backgrounds import Backgrounds
from spotting.synth.camera import photographed
from spotting.synth.chance import log_uniform, pick, pose
from spotting.synth.fonts import LARGE_EM, SMALL_EM, FontLibrary
from spotting.synth.paint import footprint, paint
from spotting.synth.plates import draw_plate
from spotting.synth.text import Vocabulary
from spotting.synth.typeset import Sheet, bent, typeset

TURNED_SHARE = 0.35
_CELL = 4  # pixels to a cell of the map of taken space


def draw_angle(rng: np.random.Generator, turned_share: float) -> float:
    """Most text is near level; `turned_share` of it lies at any angle."""
    return rng.uniform(-180, 180) if rng.random() < turned_share else rng.normal(0, pick(rng, (1, 4, 10)))


class Renderer:
    """Renders labelled scenes. The same assets and generator state give the same scene."""

    def __init__(self, assets: Assets | None = None, turned_share: float = TURNED_SHARE) -> None:
        assets = assets or Assets()
        self._fonts = FontLibrary(assets.fonts)
        self._backgrounds = Backgrounds(assets.backgrounds)
        self._vocabulary = Vocabulary(assets.words)
        self._turned_share = turned_share

    def render(self, rng: np.random.Generator, width: int, height: int) -> Scene:
        scene = Scene(self._backgrounds.draw(rng, width, height), [])
        smallest, angle, kind = log_uniform(rng, 8, 22), draw_angle(rng, self._turned_share), rng.random()
        if kind < 0.05:
            self._add_page(rng, scene, smallest, angle)
        elif kind < 0.13:
            self.add_text(rng, scene, int(rng.integers(0, 3)), smallest, angle)
        else:
            self.add_text(rng, scene, 1 + int(rng.uniform(7, 19) * width * height / 512**2), smallest, angle)
        scene.image = photographed(rng, scene.image, smallest)
        return scene

    def render_plate(self, rng: np.random.Generator, size: int) -> Scene:
        """One licence plate among unlabelled text, or now and then none."""
        scene = Scene(self._backgrounds.draw(rng, size, size), [])
        self.add_text(rng, scene, int(rng.integers(0, 4)), log_uniform(rng, 8, 20), 0)
        plate, label = draw_plate(rng, self._fonts)
        scale = size * log_uniform(rng, 0.06, 0.45) / plate.shape[1]
        centre, tilt = size * rng.uniform(0.2, 0.8, 2), np.eye(3)
        tilt[2, 0] = rng.normal(0, 3e-4)
        matrix = translation(*centre) @ pose(rng, scale, rng.normal(0, pick(rng, (2, 6, 12)))) @ tilt
        matrix = matrix @ translation(-plate.shape[1] / 2, -plate.shape[0] / 2)
        scene.labels = [label.mapped(matrix)] if rng.random() < 0.96 else []
        for outline in outlines.to_polygons(outlines.grown(scene.outlines(), np.full(4, rng.uniform(0, 0.15)))):
            cv2.fillPoly(scene.image, [outline.round().astype(np.int32)], [rng.uniform(0, 255)] * 3, cv2.LINE_AA)
            corners = transform(upright((0, 0), plate.shape[1::-1]), matrix)
            inside = cv2.fillPoly(np.zeros((size, size), np.uint8), [corners.astype(np.int32)], 1)
            cv2.copyTo(warp(plate, matrix, scale, (size, size)), inside, scene.image)
        scene.image = photographed(rng, scene.image, 60 * scale)
        return scene

    def add_text(self, rng: np.random.Generator, scene: Scene, blocks: int, smallest: float, angle: float) -> None:
        """Try to add that many blocks in place, clear of the scene's words, with capitals `smallest` high or more."""
        height, width = scene.image.shape[:2]
        taken = np.zeros((height // _CELL + 1, width // _CELL + 1), np.uint8)
        for polygon in outlines.to_polygons(outlines.grown(scene.outlines(), np.full(4, 0.3))):
            cv2.fillPoly(taken, [(polygon / _CELL).astype(np.int32)], 1)
        sizes = [smallest * log_uniform(rng, 1, 2.4) for _ in range(blocks)]
        if sizes and rng.random() < (0.35 if blocks > 2 else 0.6):
            sizes[0] = max(smallest, min(width, height) * log_uniform(rng, 0.07, 0.5))
        for size in sorted(sizes, reverse=True):
            sheet = self._sheet(rng, size, max(width, height))
            own_angle = angle + rng.normal(0, 2) if rng.random() < 0.88 else angle + draw_angle(rng, 0.7)
            placement = _find_room(rng, sheet, _sheet_pose(rng, sheet, size, own_angle), taken)
            if placement is not None:
                paint(rng, scene.image, sheet, placement, size)
                scene.labels += _labels(sheet, placement, width, height)

    def _add_page(self, rng: np.random.Generator, scene: Scene, size: float, angle: float) -> None:
        """One block of close lines that fills the scene, as in a document."""
        height, width = scene.image.shape[:2]
        lines = 1 + int(height / size / 2.4)
        sheet = typeset(rng, self._fonts.draw(rng), SMALL_EM, self._vocabulary, lines, 0.9 * width / size)
        placement = translation(width / 2, height / 2) @ _sheet_pose(rng, sheet, size, angle)
        paint(rng, scene.image, sheet, placement, size)
        scene.labels += _labels(sheet, placement, width, height)

    def _sheet(self, rng: np.random.Generator, size: float, side: int) -> Sheet:
        room = side / size  # in capital heights
        is_curved = size > 12 and rng.random() < 0.17
        lines = pick(rng, (1, 1, 1, 2) if is_curved else (1, 1, 2, 2, 3, 4, 6))
        length = min(log_uniform(rng, 6, 18 if is_curved else 34), room * 0.7)
        em = LARGE_EM if size > 52 else SMALL_EM
        sheet = typeset(rng, self._fonts.draw(rng), em, self._vocabulary, min(lines, int(room / 5) + 1), length)
        return bent(sheet, rng.uniform(0.4, 2.8) * pick(rng, (1, 1, -1))) if is_curved else sheet


@lru_cache(maxsize=2)
def shared_renderer(assets: Assets, turned_share: float) -> Renderer:
    """One renderer for all of a process's tasks, since listing and vetting fonts is slow."""
    return Renderer(assets, turned_share)


def _sheet_pose(rng: np.random.Generator, sheet: Sheet, size: float, angle: float) -> np.ndarray:
    """A homography that centres the sheet on the origin, then tilts, scales and turns it."""
    height, width = sheet.ink.shape
    tilt, squeeze = np.eye(3), log_uniform(rng, 0.75, 1.25)
    if rng.random() < 0.45:
        # A sign seen from the side is narrower and its lines slope, while its uprights stay upright.
        squeeze = log_uniform(rng, 0.5 if size > 12 else 0.7, 1.1)
        tilt[1, 0], tilt[0, 1] = rng.normal(0, 0.17) * squeeze, rng.normal(0, 0.08)
        tilt[2, :2] = rng.uniform(-1, 1, 2) * (0.45, 0.2) / max(width, height)
    tilt[0, 0] = squeeze
    scale = size / sheet.unit
    return rotation(angle) @ scaling(scale, scale) @ tilt @ translation(-width / 2, -height / 2)


def _find_room(rng: np.random.Generator, sheet: Sheet, posed: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """Move the posed sheet to a free place, inside the image where it fits, and mark that place as taken."""
    corners = footprint(sheet, posed)
    low, high = -corners.min(0), np.array(taken.shape[::-1]) * _CELL - corners.max(0)
    for shift in low + (high - low) * rng.uniform(-0.04, 1.04, (12, 2)):
        wanted = cv2.fillConvexPoly(np.zeros_like(taken), ((corners + shift) / _CELL).astype(np.int32), 1)
        if not cv2.countNonZero(wanted & taken):
            taken |= wanted
            return translation(*shift) @ posed
    return None


def _labels(sheet: Sheet, placement: np.ndarray, width: int, height: int) -> list[Label]:
    polygons, chars = transform(sheet.polygons, placement), transform(sheet.chars, placement)
    shows = ((polygons.max(1) > 0) & (polygons.min(1) < (width, height))).all(1)
    ends = np.cumsum([len(text) for text in sheet.texts]).tolist()
    return [
        Label(text, polygon, chars=chars[end - len(text) : end])
        for text, polygon, end, visible in zip(sheet.texts, polygons, ends, shows, strict=True)
        if visible
    ]
