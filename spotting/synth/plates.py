"""Chinese licence plates, drawn flat. Sizes are millimetres, one to a pixel."""

import cv2
import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.ccpd import LETTERS, PROVINCES, SYMBOLS
from spotting.geometry.boxes import upright
from spotting.synth.chance import pick
from spotting.synth.fonts import LARGE_EM, FontLibrary, glyph

_HEIGHT, _TOP, _BOTTOM = 140, 25, 115
_LEFTS = {7: (15, 72, 151, 208, 265, 322, 379), 8: (15, 67, 159, 211, 263, 315, 367, 419)}
_WHITE, _BLACK = (235, 235, 235), (20, 20, 20)
# The ground's colour at the top and at the bottom, and the ink's.
_BLUE, _GREEN = ((20, 70, 190), (20, 70, 190), _WHITE), ((190, 225, 195), (70, 190, 100), _BLACK)
_YELLOW = ((225, 185, 30), (225, 185, 30), _BLACK)


def draw_plate(rng: np.random.Generator, fonts: FontLibrary) -> tuple[np.ndarray, Label]:
    """The picture and its label. Without a font that has Chinese, the province is left out."""
    lefts, font = _LEFTS[count := pick(rng, (7, 8))], fonts.draw(rng)
    symbols = [pick(rng, pick(rng, (SYMBOLS[:-1], SYMBOLS[24:-1]))) for _ in range(count - 2)]
    characters = [pick(rng, PROVINCES[:-1]), pick(rng, LETTERS[:-1]), *symbols]
    ink, text, boxes = np.zeros((_HEIGHT, lefts[-1] + 61), np.uint8), "", []
    boldness = np.ones((int(rng.integers(1, 6)),) * 2, np.uint8)
    for character, left in zip(characters, lefts, strict=True):
        own = font if character.isascii() else fonts.draw(rng, "京")
        if drawn := own and glyph(own, character, LARGE_EM):
            width = min(45, round(drawn.ink.shape[1] / len(drawn.ink) * 70))
            start = left + (45 - width) // 2
            ink[_TOP:_BOTTOM, start : start + width] = cv2.resize(drawn.ink, (width, _BOTTOM - _TOP))
            if character.isascii():
                ink[:, left : left + 45] = cv2.dilate(ink[:, left : left + 45], boldness)
            text += character
            boxes.append(upright((left, _TOP), (left + 45, _BOTTOM)))
    cv2.circle(
        ink, ((lefts[1] + 45 + lefts[2]) // 2, _HEIGHT // 2), 5 if count == 7 else 13, int(rng.uniform(60, 255)), -1
    )
    cv2.rectangle(ink, (4, 4), (ink.shape[1] - 5, _HEIGHT - 5), int(rng.uniform(0, 255)), 3)
    top, bottom, letters = np.array(_GREEN if count == 8 else pick(rng, (_BLUE,) * 7 + (_YELLOW,))) + rng.normal(
        0, 18, (3, 3)
    )
    ground = np.linspace(top, bottom, _HEIGHT, dtype=np.float32)[:, None]
    picture = ground + (letters.astype(np.float32) - ground) * (ink[..., None] * np.float32(rng.uniform(0.6, 1) / 255))
    picture = (picture * rng.uniform(0.45, 1.25)).clip(0, 255).astype(np.uint8)
    return picture, Label(text, upright((0, 0), ink.shape[::-1]), chars=np.array(boxes))
