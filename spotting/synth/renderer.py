"""Composes scenes: blocks of text placed on a ground so that none covers another."""

from functools import lru_cache

import cv2
import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import rotation, scaling, transform, translation, upright
from spotting.geometry.resampling import warp
from spotting.synth import layouts
from spotting.synth.assets import Assets
from spotting.synth.backgrounds import Backgrounds, paper
from spotting.synth.camera import copied, photographed
from spotting.synth.chance import log_uniform, pick, pose
from spotting.synth.fonts import LARGE_EM, SMALL_EM, FontLibrary
from spotting.synth.paint import footprint, paint, print_on
from spotting.synth.plates import draw_plate
from spotting.synth.text import Language, Vocabulary, built_in
from spotting.synth.typeset import Sheet, Typesetter, bent
from spotting.text import scripts

TURNED_SHARE = 0.35
_PRINT_SHARE, _TINY_SHARE, _CURVED_SHARE = 0.4, 0.15, 0.15
_VERTICAL_SHARE = 0.2  # of Chinese and Japanese blocks
_LONGEST_LINE = 70  # in capital heights
_CELL = 4  # pixels to a cell of the map of taken space


def draw_angle(rng: np.random.Generator, turned_share: float) -> float:
    """Most text is near level; `turned_share` of it lies at any angle."""
    return rng.uniform(-180, 180) if rng.random() < turned_share else rng.normal(0, pick(rng, (1, 4, 10)))


class Renderer:
    """Renders labelled scenes. The same assets and generator state give the same scene."""

    def __init__(
        self, assets: Assets | None = None, turned_share: float = TURNED_SHARE, every_script: bool = False
    ) -> None:
        assets = assets or Assets()
        self._fonts = FontLibrary(assets.fonts)
        self._print_fonts = FontLibrary(assets.print_fonts) if assets.print_fonts else self._fonts
        self._backgrounds = Backgrounds(assets.backgrounds)
        self._vocabulary = Vocabulary(assets.words, every_script)
        self._turned_share = turned_share

    def render(self, rng: np.random.Generator, width: int, height: int) -> Scene:
        """A photograph with signs, or a page or screen of print."""
        return (self.render_page if rng.random() < _PRINT_SHARE else self.render_signs)(rng, width, height)

    def render_signs(self, rng: np.random.Generator, width: int, height: int) -> Scene:
        scene = Scene(self._backgrounds.draw(rng, width, height), [])
        smallest, angle = log_uniform(rng, 8, 22), draw_angle(rng, self._turned_share)
        is_sparse = rng.random() < 0.1
        blocks = int(rng.integers(0, 3)) if is_sparse else 1 + int(rng.uniform(7, 19) * width * height / 512**2)
        self.add_text(rng, scene, blocks, smallest, angle)
        if rng.random() < _TINY_SHARE:
            self.add_text(rng, scene, int(rng.integers(1, 4)), log_uniform(rng, 2.5, 4), angle)
        scene.image = photographed(rng, scene.image, smallest)
        return scene

    def render_page(self, rng: np.random.Generator, width: int, height: int) -> Scene:
        """Paragraphs, tables and forms, one under another. Some are too small to read, but are still to be found."""
        scene, language = Scene(paper(rng, width, height), []), self._vocabulary.language(rng)
        size = log_uniform(rng, 2.5, 7) if rng.random() < _TINY_SHARE else log_uniform(rng, 7, 26)
        skew, quarter_turns = rng.normal(0, 1), 90.0 * int(rng.integers(4))
        angle = pick(rng, (0.0, 0.0, skew, draw_angle(rng, self._turned_share), quarter_turns))
        page = translation(width / 2, height / 2) @ rotation(angle) @ translation(-width / 2, -height / 2)
        top = rng.uniform(-size, 0.15 * height)
        while top < height - size:
            own = size * (log_uniform(rng, 1.2, 2.5) if rng.random() < 0.15 else 1)
            lines = min(pick(rng, (1, 2, 3, 5, 8)), 1 + int((height - top) / own / 2))
            length = min(width / own * rng.uniform(0.5, 1.05), _LONGEST_LINE)
            sheet = self._sheet(
                rng, language, own, _layout(rng, language, layouts.IN_PRINT), lines, length, is_print=True
            )
            scale = own / sheet.unit
            left = (width - sheet.ink.shape[1] * scale) * rng.random()
            placement = page @ translation(left, top) @ scaling(scale, scale)
            print_on(rng, scene.image, sheet, placement, own)
            scene.labels += _labels(sheet, placement, width, height)
            top += len(sheet.ink) * scale + size * log_uniform(rng, 0.1, 3 if size > 7 else 25)
        scene.image = copied(rng, scene.image, size) if size > 7 else scene.image
        return scene

    def render_block(self, rng: np.random.Generator, aspect: float) -> Scene:
        """A few near-level lines and little else, for a reader to learn from. Each is at least `aspect` heights long.

        Ink that is not text is labelled with no text.
        """
        is_print, language = rng.random() < _PRINT_SHARE + 0.1, self._vocabulary.language(rng)
        size = log_uniform(rng, 7, 24) if is_print else log_uniform(rng, 8, 32)
        length = 1.35 * aspect * (1 if language.is_unspaced else rng.uniform(1, 1 + 12 / aspect))
        layout = pick(rng, layouts.IN_PRINT if is_print else layouts.ON_SIGNS)
        # Full lines teach the most characters for each crop.
        layout = layouts.paragraph if rng.random() < (0.8 if language.is_unspaced else 0.3) else layout
        sheet = self._sheet(rng, language, size, layout, int(rng.integers(4, 8)), length, is_print)
        size = max(size, rng.uniform(10, 16)) if sheet.is_dense else size
        posed = scaling(size / sheet.unit, size / sheet.unit) @ rotation(rng.normal(0, 0.5) * (rng.random() < 0.5))
        posed = posed if is_print else _sheet_pose(rng, sheet, size, rng.normal(0, 2))
        corners = footprint(sheet, posed)
        placement = translation(*(size * 0.3 - corners.min(0))) @ posed
        width, height = (np.ptp(corners, axis=0) + size * 0.6 + 1).astype(int).tolist()

        image = paper(rng, width, height) if is_print else self._backgrounds.draw(rng, width, height)
        (print_on if is_print else paint)(rng, image, sheet, placement, size)
        image = (copied if is_print else photographed)(rng, image, size * (0.55 if sheet.is_dense else 1))
        blanks = [Label("", quad) for quad in transform(sheet.blanks[:2], placement)]
        if not is_print and rng.random() < 0.1:
            return Scene(
                self._backgrounds.draw(rng, width, height), [Label("", transform(sheet.polygons[0], placement))]
            )
        return Scene(image, _labels(sheet, placement, width, height) + blanks)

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
        language = self._vocabulary.language(rng)
        for size in sorted(sizes, reverse=True):
            language = self._vocabulary.language(rng) if rng.random() < 0.3 else language
            sheet = self._sign(rng, language, size, max(width, height))
            own_angle = angle + rng.normal(0, 2) if rng.random() < 0.88 else angle + draw_angle(rng, 0.7)
            placement = _find_room(rng, sheet, _sheet_pose(rng, sheet, size, own_angle), taken)
            if placement is not None:
                paint(rng, scene.image, sheet, placement, size)
                scene.labels += _labels(sheet, placement, width, height)

    def _sign(self, rng: np.random.Generator, language: Language, size: float, side: int) -> Sheet:
        room = side / size  # in capital heights
        if size > 12 and rng.random() < _CURVED_SHARE:
            is_ring = rng.random() < 0.15
            length = min(log_uniform(rng, 6, 18), room * 0.7) * (2 if is_ring else 1)
            sheet = self._sheet(rng, language, size, layouts.paragraph, pick(rng, (1, 1, 1, 2)), length)
            # A word that turns back on itself has no outline of our kind, so a ring needs several.
            sweep = rng.uniform(3, 5.8) if is_ring and len(sheet.texts) > 3 else rng.uniform(0.4, 2.8)
            return bent(sheet, sweep * pick(rng, (1, 1, -1)))
        lines = min(pick(rng, (1, 1, 2, 2, 3, 4, 6)), int(room / 5) + 1)
        length = min(log_uniform(rng, 6, 34), room * 0.7)
        return self._sheet(rng, language, size, _layout(rng, language, layouts.ON_SIGNS), lines, length)

    def _sheet(
        self,
        rng: np.random.Generator,
        language: Language,
        size: float,
        layout: layouts.Layout,
        lines: int,
        length: float,
        is_print: bool = False,
    ) -> Sheet:
        """In English where no font writes the language."""
        fonts = self._print_fonts if is_print or rng.random() < 0.25 else self._fonts
        font = fonts.draw(rng, language.telling_letters) or self._fonts.draw(rng, language.telling_letters)
        if font is None:
            font, language = fonts.draw(rng), built_in()
        assert font is not None
        setter = Typesetter(rng, font, LARGE_EM if size > 52 else SMALL_EM, language, is_print)
        (layouts.paragraph if language.is_shaped else layout)(setter, lines, length)
        return setter.sheet()


@lru_cache(maxsize=2)
def shared_renderer(assets: Assets, turned_share: float, every_script: bool = False) -> Renderer:
    """One renderer for all of a process's tasks, since listing and vetting fonts is slow."""
    return Renderer(assets, turned_share, every_script)


def _layout(rng: np.random.Generator, language: Language, usual: tuple[layouts.Layout, ...]) -> layouts.Layout:
    return layouts.columns if language.is_unspaced and rng.random() < _VERTICAL_SHARE else pick(rng, usual)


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
        Label(text, polygon, chars=None if scripts.needs_shaping(text) else chars[end - len(text) : end])
        for text, polygon, end, visible in zip(sheet.texts, polygons, ends, shows, strict=True)
        if visible
    ]
