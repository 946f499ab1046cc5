"""Fonts, and glyphs that are drawn once and pasted many times."""

import io
import os
import string
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFont, features

from spotting.errors import SpotError
from spotting.io import files
from spotting.synth.chance import pick
from spotting.text import scripts

FONT_EXTENSIONS = {"ttf", "otf", "ttc", "woff", "woff2"}
SMALL_EM, LARGE_EM = 44, 132
_SYSTEM_FOLDERS = ("/usr/share/fonts", "/Library/Fonts", "/System/Library/Fonts", "C:/Windows/Fonts")
_CAN_SHAPE = bool(features.check("raqm"))  # Pillow needs the FriBiDi library for it
_TRIES = 30  # at random, before all fonts are searched
_UNASSIGNED = "\U0010fffd"
# The share of letters that resemble themselves in a plain font. Dingbats reach about 0.1, scripts 0.3.
_MIN_RESEMBLANCE = 0.22


class Glyph(NamedTuple):
    """Ink (height, width), and where its top-left lies from the pen's place on the baseline."""

    ink: np.ndarray
    left: int
    top: int
    advance: float


@dataclass(frozen=True)
class Font:
    """A font file; with no location, the one inside Pillow."""

    location: str | None = None

    @cached_property
    def usable(self) -> bool:
        """Whether letters look like letters: symbol fonts put other shapes at their code points."""
        try:
            is_symbols = "symbol" in str(_face(self, SMALL_EM).getname()[0]).lower()
            if is_symbols or not all(glyph(self, character) for character in string.ascii_letters):
                return False
        except OSError:
            return False
        likeness = _likeness(self).reshape(52, 2, 26).max(1)  # letter, plain letter in either case
        own = likeness[np.arange(52), np.arange(52) % 26]
        in_top_three = (likeness > own[:, None]).sum(1) < 3
        return bool(in_top_three.reshape(2, 26).mean(1).min() > _MIN_RESEMBLANCE)

    @cached_property
    def capitals_only(self) -> bool:
        """Whether small letters are drawn as capitals, and so must be labelled as capitals."""
        if not self.usable:
            return False
        likeness, telling = _likeness(self), np.array([string.ascii_letters.index(letter) for letter in "abdeghnqr"])
        return bool(likeness[telling, telling + 26].mean() > likeness[telling, telling].mean())


@lru_cache(maxsize=512)
def _face(font: Font, em: int, is_shaped: bool = False) -> ImageFont.FreeTypeFont:
    if font.location is None:
        default = ImageFont.load_default(em)
        assert isinstance(default, ImageFont.FreeTypeFont)
        return default
    # FreeType maps a local file, and so shares it between faces.
    source = font.location if files.is_local(font.location) else io.BytesIO(_fetched(font.location))
    return ImageFont.truetype(source, em, layout_engine=ImageFont.Layout.RAQM if is_shaped else ImageFont.Layout.BASIC)


_fetched = lru_cache(maxsize=256)(files.read_bytes)


def _draw(font: Font, text: str, em: int) -> Glyph | None:
    face = _face(font, em, len(text) > 1)
    mask, (left, top) = face.getmask2(text, "L", anchor="ls")
    if not (box := mask.getbbox()):
        return None
    ink = np.asarray(Image.Image()._new(mask.crop(box)))
    return Glyph(ink, left + box[0], top + box[1], face.getlength(text))


def _draw_if_present(font: Font, text: str, em: int) -> Glyph | None:
    if text == _UNASSIGNED:
        return _draw(font, text, em)
    if len(text) > 1:
        return _draw(font, text, em) if all(glyph(font, part) for part in text if part.isalnum()) else None
    if not (drawn := _draw(font, text, em)):
        return None
    # A font draws a character that it lacks as a box, or an accented letter as the bare one.
    base = unicodedata.normalize("NFD", text)[0]
    stand_ins = (glyph(font, other, em) for other in (_UNASSIGNED, base) if other != text)
    return None if any(other and np.array_equal(drawn.ink, other.ink) for other in stand_ins) else drawn


_CACHES = {SMALL_EM: lru_cache(800_000)(_draw_if_present), LARGE_EM: lru_cache(10_000)(_draw_if_present)}


def glyph(font: Font, character: str, em: int = SMALL_EM) -> Glyph | None:
    """None where the font lacks the character. A word of a script that needs shaping is one glyph."""
    return _CACHES[em](font, character, em)


@lru_cache(maxsize=8)
def _shapes(font: Font) -> np.ndarray:
    """(52, 144): each letter's coarse shape, stood upright, centred and of unit length."""
    inks = {letter: drawn.ink for letter in string.ascii_letters if (drawn := glyph(font, letter))}
    moments = cv2.moments(inks["H"])
    slant = float(np.clip(moments["mu11"] / (moments["mu02"] + 1e-6), -0.6, 0.6))
    coarse = []
    for ink in inks.values():
        height, width = ink.shape
        upright = cv2.warpAffine(ink, np.array([[1, -slant, height], [0, 1, 0]]), (width + 2 * height, height))
        left, _, width, _ = cv2.boundingRect(upright)
        small = cv2.resize(upright[:, left : left + width + 1], (12, 12), interpolation=cv2.INTER_AREA)
        coarse.append(cv2.blur(small, (3, 3)).ravel())
    centred = np.array(coarse, np.float32) - np.mean(coarse, 1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-3)


def _likeness(font: Font) -> np.ndarray:
    """(52, 52): how much each letter looks like each letter of a plain font."""
    return _shapes(font) @ _shapes(Font()).T


def list_fonts(folder: str) -> list[files.Entry]:
    return [entry for entry in files.walk(folder) if files.extension(entry.path) in FONT_EXTENSIONS]


@cache
def _font_at(location: str) -> Font:
    """Links to one file are one font, whose glyphs are drawn once."""
    is_link = files.is_local(location) and os.path.islink(location)
    return _font_at(os.path.realpath(location)) if is_link else Font(location)


class FontLibrary:
    """Draws fonts at random. Fonts that share a folder count as a family, and large families are damped."""

    def __init__(self, folders: Sequence[str] = ()) -> None:
        families: dict[str, list[Font]] = defaultdict(list)
        for folder in folders or _installed_folders():
            for entry in list_fonts(folder):
                families[entry.path.rpartition("/")[0]].append(_font_at(entry.path))
        if not folders:
            families[""] = [Font()]
        self._fonts = [font for family in families.values() for font in family]
        if not any(font.usable for font in self._fonts):
            raise SpotError(f"{', '.join(folders)}: no font with Latin letters")
        self._odds = np.cumsum([len(family) ** -0.3 for family in families.values() for _ in family])
        self._rare: dict[str, list[Font]] = {}

    def draw(self, rng: np.random.Generator, letters: str = "") -> Font | None:
        """One that has these letters, if any has. Only a script that needs shaping may come without Latin letters."""
        for _ in range(_TRIES):
            font = self._fonts[np.searchsorted(self._odds, rng.random() * self._odds[-1])]
            if writes(font, letters):
                return font
        if letters not in self._rare:
            self._rare[letters] = [font for font in self._fonts if writes(font, letters)]
        return pick(rng, self._rare[letters]) if self._rare[letters] else None


@lru_cache(maxsize=500_000)
def writes(font: Font, letters: str) -> bool:
    try:
        return all(glyph(font, letter) for letter in letters) and (
            _CAN_SHAPE if scripts.needs_shaping(letters) else font.usable
        )
    except OSError:
        return False


def _installed_folders() -> list[str]:
    matplotlib = find_spec("matplotlib")
    bundled = [Path(matplotlib.origin).parent / "mpl-data/fonts/ttf"] if matplotlib and matplotlib.origin else []
    return [str(folder) for folder in (*bundled, *map(Path, _SYSTEM_FOLDERS)) if folder.is_dir()]
