"""Sets words and other ink on a flat sheet, and bends it along an arc."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from spotting.geometry.outlines import RIBS
from spotting.synth.chance import log_uniform, pick
from spotting.synth.fonts import Font, Glyph, glyph
from spotting.synth.text import PRINT_CASES, SIGN_CASES, Language, capitals
from spotting.text import scripts

type Box = tuple[int, int, int, int]  # left, top, right, bottom
_QUAD = [[0, 1], [2, 1], [2, 3], [0, 3]]  # corners, as indices into a box
_LOOSENESS = 0.09  # people draw boxes a little outside the ink; in capital heights


@dataclass(slots=True)
class Sheet:
    """Ink (height, width) and the words on it. `unit` is the height of a capital, in the sheet's pixels."""

    ink: np.ndarray
    unit: float
    texts: list[str]
    polygons: np.ndarray  # (words, points, 2)
    chars: np.ndarray  # (characters of all words, 4, 2)
    blanks: np.ndarray = field(default_factory=lambda: np.zeros((0, 4, 2)))  # around ink that is not text

    @property
    def is_dense(self) -> bool:
        """Whether its characters have so many strokes that they need more pixels, and clog when made bolder."""
        return any(map(scripts.CJK.search, self.texts))


@dataclass(frozen=True, slots=True)
class Token:
    """A word as a font draws it. Lengths are in the sheet's pixels."""

    text: str
    glyphs: list[Glyph]
    width: float


class Typesetter:
    """Writes one language in one font, with one spacing, on a sheet that grows to hold it."""

    def __init__(self, rng: np.random.Generator, font: Font, em: int, language: Language, is_print: bool = False):
        self.rng, self.language, self.is_print = rng, language, is_print
        self._font, self._em = font, em
        capital = glyph(font, "H", em)
        self.unit = float(len(capital.ink)) if capital else 0.7 * em
        is_spread = rng.random() < (0.03 if is_print else 0.12)
        usual = rng.uniform(-0.02, 0.05) if is_print else rng.uniform(-0.04, 0.12)
        self._tracking = self.unit * (log_uniform(rng, 0.12, 0.8) if is_spread else usual)
        is_monospaced = bool(capital and (narrow := glyph(font, "i", em)) and narrow.advance == capital.advance)
        spaces = (0.7, 0.95) if is_monospaced else (0.22, 0.55) if is_print else (0.24, 0.8)
        self.space = self.unit * log_uniform(rng, *spaces) + 1.2 * max(self._tracking, 0)
        if language.is_unspaced:
            self.space = self.unit * rng.uniform(0.9, 1.8) + 2 * max(self._tracking, 0)
        self._wobble = self.unit * 0.06 * (not is_print and rng.random() < 0.05)
        self.change_case()
        self._inks: list[tuple[np.ndarray, int, int]] = []
        self._texts: list[str] = []
        self._words: list[Box] = []
        self._chars: list[Box] = []
        self._blanks: list[Box] = []
        self._columns: list[int] = []  # the words that read downwards

    def change_case(self) -> None:
        self.case = pick(self.rng, PRINT_CASES if self.is_print else SIGN_CASES)

    def token(self, text: str | None = None, longest: float = np.inf) -> Token:
        """The part of `text`, or of a random token, that the font can draw. A run is cut short at `longest`."""
        for _ in range(20):
            text = text or self.language.token(self.rng, self.case)
            text = capitals(text) if self._font.capitals_only else text
            parts = [text] if scripts.needs_shaping(text) else text
            drawn = [(part, found) for part in parts if (found := glyph(self._font, part, self._em))]
            if drawn:
                ends = np.cumsum([found.advance + self._tracking for _, found in drawn])
                count = max(1, int(ends.searchsorted(longest))) if self.language.is_unspaced else len(drawn)
                parts, glyphs = zip(*drawn[:count], strict=True)
                return Token("".join(parts), list(glyphs), float(ends[count - 1]))
            text = None
        return self.token(self.language.telling_letters or "H")

    def tokens(self, length: float) -> list[Token]:
        """At least one, to fill about `length` pixels."""
        line = [self.token(longest=length)]
        while (room := length - self.width(line) - self.space) > 0:
            if (token := self.token(longest=room)).width > room:
                break
            line.append(token)
        return line

    def width(self, line: list[Token]) -> float:
        return sum(token.width for token in line) + self.space * (len(line) - 1)

    def extent(self, line: list[Token]) -> tuple[float, float]:
        """How far a line reaches above and below its baseline. Print keeps one pitch whatever its letters."""
        glyphs = [drawn for token in line for drawn in token.glyphs]
        ascent, descent = -min(drawn.top for drawn in glyphs), max(drawn.top + len(drawn.ink) for drawn in glyphs)
        least_ascent, least_descent = (self.unit, 0.28 * self.unit) if self.is_print else (0.7 * self.unit, 0)
        return max(ascent, least_ascent), max(descent, least_descent)

    def write(self, line: list[Token], x: float, baseline: float) -> float:
        """Returns where the line ends."""
        for token in line:
            # Swashes must not close the gap between words.
            x -= min(token.glyphs[0].left, 0)
            boxes = []
            for drawn in token.glyphs:
                lift = self.rng.normal(0, self._wobble) if self._wobble else 0
                boxes.append(self._put(drawn.ink, x + drawn.left, baseline + drawn.top + lift))
                x += drawn.advance + self._tracking
            left, top, right, bottom = _around(boxes)
            # A dash or a dot has no height of its own, so it takes the line's.
            if bottom - top < 0.55 * self.unit or not any(map(str.isalnum, token.text)):
                top, bottom = min(top, round(baseline - self.unit)), max(bottom, round(baseline))
            self._add_word(token.text, (left, top, right, bottom), boxes)
            x = max(x, right) + self.space
        return x - self.space

    def write_column(self, token: Token, x: float, pitch: float) -> None:
        """Upright characters from top to bottom, centred on `x`."""
        boxes = [
            self._put(drawn.ink, x - drawn.ink.shape[1] / 2, row * pitch - len(drawn.ink) / 2)
            for row, drawn in enumerate(token.glyphs)
        ]
        self._columns.append(len(self._words))
        self._add_word(token.text, _around(boxes), boxes)

    def draw(self, ink: np.ndarray, x: float, y: float) -> None:
        """Ink that is not text."""
        box = self._put(ink, x, y)
        if min(ink.shape) > self.unit / 2:
            self._blanks.append(box)

    def rule(self, x: float, y: float, width: float, height: float) -> None:
        self._put(np.full((max(1, round(height)), max(1, round(width))), 255, np.uint8), x, y)

    def _put(self, ink: np.ndarray, x: float, y: float) -> Box:
        left, top = round(x), round(y)
        self._inks.append((ink, left, top))
        return left, top, left + ink.shape[1], top + ink.shape[0]

    def _add_word(self, text: str, box: Box, chars: list[Box]) -> None:
        self._texts.append(text)
        self._words.append(box)
        self._chars += chars if len(chars) == len(text) else [box] * len(text)

    def sheet(self) -> Sheet:
        inked = [(x, y, x + ink.shape[1], y + ink.shape[0]) for ink, x, y in self._inks]
        left, top, right, bottom = _around(inked + self._words)
        margin = round(self.unit * self.rng.uniform(0.3, 0.7))
        left, top = left - margin, top - margin
        page = np.zeros((bottom + margin - top, right + margin - left), np.uint8)
        for ink, x, y in self._inks:
            target = page[y - top : y - top + ink.shape[0], x - left : x - left + ink.shape[1]]
            np.maximum(target, ink, out=target)

        def quads(boxes: list[Box], looseness: float) -> np.ndarray:
            grown = np.reshape(boxes, (-1, 4)) + self.unit * looseness * np.array([-1, -1, 1, 1])
            return grown[:, _QUAD] - (left, top)

        polygons = quads(self._words, _LOOSENESS)
        polygons[self._columns] = np.roll(polygons[self._columns], -1, 1)
        return Sheet(page, self.unit, self._texts, polygons, quads(self._chars, 0), quads(self._blanks, _LOOSENESS))


def _around(boxes: list[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def bent(sheet: Sheet, sweep: float) -> Sheet:
    """Lay the sheet along an arc of up to `sweep` radians: an arch where positive, a bowl where negative."""
    height, width = sheet.ink.shape
    radius = np.copysign(max(width / abs(sweep), height * 0.5 + sheet.unit * 1.2), sweep)

    def onto_arc(points: np.ndarray) -> np.ndarray:
        angle, reach = (points[..., 0] - width / 2) / radius, radius - (points[..., 1] - height / 2)
        return np.stack([reach * np.sin(angle), -reach * np.cos(angle)], -1)

    def with_ribs(quads: np.ndarray) -> np.ndarray:
        top, bottom = (np.linspace(quads[:, start], quads[:, start + 1], RIBS, axis=1) for start in (0, 2))
        return np.concatenate([top, bottom], 1)

    border = onto_arc(with_ribs(np.array([0.0, 0, width, height])[None, _QUAD]))[0]
    origin, end = border.min(0), border.max(0)
    x, y = (np.arange(origin[axis] + 0.5, end[axis], dtype=np.float32) for axis in (0, 1))
    side = np.float32(np.sign(radius))
    source_x = np.arctan2(side * x, -side * y[:, None]) * np.float32(radius) + np.float32(width / 2 - 0.5)
    source_y = np.float32(radius + height / 2 - 0.5) - side * np.sqrt(x * x + (y * y)[:, None])
    ink = cv2.remap(sheet.ink, source_x, source_y, cv2.INTER_LINEAR)
    polygons = onto_arc(with_ribs(sheet.polygons)) - origin
    chars, blanks = onto_arc(sheet.chars) - origin, onto_arc(sheet.blanks) - origin
    return replace(sheet, ink=ink, polygons=polygons, chars=chars, blanks=blanks)
