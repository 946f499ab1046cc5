"""Sets lines of words on a flat sheet, straight or along an arc."""

from dataclasses import dataclass

import cv2
import numpy as np

from spotting.geometry.outlines import RIBS
from spotting.synth.chance import log_uniform, pick
from spotting.synth.fonts import Font, Glyph, glyph
from spotting.synth.text import Vocabulary

_QUAD = [[0, 1], [2, 1], [2, 3], [0, 3]]  # corners, as indices into (left, top, right, bottom)


def _capitalised(word: str) -> str:
    return word[:1].upper() + word[1:].lower()


_CASES = (*[str.upper] * 4, *[_capitalised] * 3, *[str.lower] * 2, str)


@dataclass(slots=True)
class Sheet:
    """Ink (height, width) and the words on it. `unit` is the height of a capital, in the sheet's pixels."""

    ink: np.ndarray
    unit: float
    texts: list[str]
    polygons: np.ndarray  # (words, points, 2)
    chars: np.ndarray  # (characters of all words, 4, 2)


def typeset(
    rng: np.random.Generator, font: Font, em: int, vocabulary: Vocabulary, lines: int, line_length: float
) -> Sheet:
    """Set `lines` lines, each of at least one word and about `line_length` capital heights long."""
    capital = glyph(font, "H", em)
    assert capital is not None
    unit = float(len(capital.ink))
    tracking = unit * (rng.uniform(-0.04, 0.12) if rng.random() < 0.88 else log_uniform(rng, 0.12, 0.8))
    space = unit * log_uniform(rng, 0.25, 0.8) + 1.4 * max(tracking, 0)
    leading, alignment = unit * log_uniform(rng, 0.1, 0.9), pick(rng, (0.0, 0.5, 0.5, 1.0))
    case, wobble = pick(rng, _CASES), unit * 0.06 * (rng.random() < 0.05)

    texts: list[str] = []
    inks: list[np.ndarray] = []
    placed, floor = [], 0.0
    for _ in range(lines):
        case = pick(rng, _CASES) if rng.random() < 0.2 else case
        corners: list[tuple[int, int, int, int]] = []
        pen = 0.0
        while True:
            text, glyphs = _spell(case(vocabulary.token(rng)), font, em, capital)
            width = sum(drawn.advance + tracking for drawn in glyphs)
            if corners and pen + width > line_length * unit:
                break
            texts.append(text)
            # Swashes must not close the gap between words.
            pen -= min(glyphs[0].left, 0)
            for drawn in glyphs:
                left, top = round(pen + drawn.left), drawn.top + (round(rng.normal(0, wobble)) if wobble else 0)
                corners.append((left, top, left + drawn.ink.shape[1], top + drawn.ink.shape[0]))
                inks.append(drawn.ink)
                pen += drawn.advance + tracking
            pen = max(pen, corners[-1][2]) + space
        line = np.array(corners)
        line += np.tile([-round(alignment * pen), round(floor) - line[:, 1].min()], 2)
        floor = line[:, 3].max() + leading
        placed.append(line)

    boxes, margin = np.concatenate(placed), round(unit * rng.uniform(0.3, 0.7))
    boxes += np.tile(margin - boxes[:, :2].min(0), 2)
    ink = np.zeros((boxes[:, 3].max() + margin, boxes[:, 2].max() + margin), np.uint8)
    for mark, (left, top, right, bottom) in zip(inks, boxes.tolist(), strict=True):
        target = ink[top:bottom, left:right]
        np.maximum(target, mark, out=target)
    starts = np.cumsum([0, *map(len, texts[:-1])])
    words = np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])
    # People draw boxes a little outside the ink.
    loose = words + unit * 0.09 * np.array([-1, -1, 1, 1])
    return Sheet(ink, unit, texts, loose[:, _QUAD], boxes[:, _QUAD].astype(np.float64))


def _spell(text: str, font: Font, em: int, capital: Glyph) -> tuple[str, list[Glyph]]:
    """The part of `text` that the font can draw."""
    text = text.upper() if font.capitals_only else text
    drawn = [(character, found) for character in text if (found := glyph(font, character, em))]
    if not any(character.isalnum() or character == "&" for character, _ in drawn):
        return "H", [capital]
    return "".join(character for character, _ in drawn), [found for _, found in drawn]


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
    return Sheet(ink, sheet.unit, sheet.texts, polygons, onto_arc(sheet.chars) - origin)
