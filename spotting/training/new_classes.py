"""Rows of an output layer for characters that a model has not met. Related characters start with related rows.

So what the reader learns from one accent, or one component of a Chinese character, carries over to the others.
"""

import unicodedata
import zlib

import cv2
import numpy as np
import torch
from torch import Tensor

from spotting.synth.fonts import SMALL_EM, Font, FontLibrary, glyph
from spotting.text import scripts
from spotting.text.shapes import to_shapes

_UNSEEN_BIAS = -3.0
_OWN_SHARE = 0.6  # the length of a new direction, as a share of a trained row's
_UNREAD_BIAS, _UNREAD_OWN_SHARE = -2.0, 0.3  # for a letter that was marked as unread; a share of a new direction
_GLYPH_SIDE, _GLYPH_FONTS = 24, 6


def moved_rows(weight: Tensor, bias: Tensor, known: str, wanted: str, fonts: FontLibrary) -> tuple[Tensor, Tensor]:
    """A layer for the charset `known`, (classes, channels) and (classes,), rearranged for `wanted`. Row 0 stays."""
    places = {character: index + 1 for index, character in enumerate(known)}
    rows = torch.tensor([0, *(places.get(character, -1) for character in wanted)])
    centre, channels = weight[1:].mean(0), weight.shape[1]
    length = _OWN_SHARE * float((weight[1:] - centre).norm(dim=1).median())
    new = [character for character in wanted if character not in places]
    codes = _glyph_codes([character for character in new if scripts.CJK.match(character)], fonts, channels)

    new_weight, new_bias = weight[rows], bias[rows]
    for row, character in zip(torch.nonzero(rows < 0).flatten().tolist(), new, strict=True):
        base, *marks = list(unicodedata.normalize("NFD", character))
        new_bias[row] = bias[1:].median() + _UNSEEN_BIAS
        if character in codes:
            new_weight[row] = centre + length * 2 * codes[character]
        elif base not in places and to_shapes(character, known) == scripts.UNREAD_MARK:
            # On such text the reader gives the mark and blanks, and holds every letter down by some 25 nats.
            given = [0, places[scripts.UNREAD_MARK]]
            new_weight[row] = weight[given].mean(0) + _UNREAD_OWN_SHARE * length * _direction(character, channels)
            new_bias[row] = bias[given].mean() + _UNREAD_BIAS
        else:
            start = weight[places[base]] if base in places else centre + length * _direction(base, channels)
            new_weight[row] = start + length * sum(_direction(mark, channels) for mark in marks)
    return new_weight, new_bias


def _direction(character: str, channels: int) -> Tensor:
    """A random unit vector, always the same for one character."""
    drawn = np.random.default_rng(zlib.crc32(character.encode())).standard_normal(channels, np.float32)
    return torch.from_numpy(drawn / np.linalg.norm(drawn))


def _glyph_codes(characters: list[str], fonts: FontLibrary, channels: int) -> dict[str, Tensor]:
    """Unit vectors from the principal components of each character's picture, in a few fonts that have it."""
    if len(characters) <= channels:
        return {}
    rng = np.random.default_rng(0)
    sample = "".join(characters[:: len(characters) // 8])
    if not (drawn := [font for _ in range(_GLYPH_FONTS) if (font := fonts.draw(rng, sample))]):
        return {}
    pictures = np.array([sum(_picture(font, character) for font in drawn) for character in characters])
    components, strengths, _ = np.linalg.svd(pictures - pictures.mean(0), full_matrices=False)
    # Partly whitened, so that fine strokes count too.
    codes = components[:, :channels] * strengths[:channels] ** 0.4
    codes = torch.from_numpy(codes / (np.linalg.norm(codes, axis=1, keepdims=True) + 1e-9)).float()
    mixing = torch.linalg.qr(torch.randn(channels, channels)).Q
    return dict(zip(characters, codes @ mixing[: codes.shape[1]], strict=True))


def _picture(font: Font, character: str) -> np.ndarray:
    """(side * side,): the glyph, centred in its square and softened."""
    square = np.zeros((SMALL_EM, SMALL_EM), np.float32)
    if found := glyph(font, character):
        ink = found.ink[:SMALL_EM, :SMALL_EM]
        top, left = (SMALL_EM - np.array(ink.shape)) // 2
        square[top : top + ink.shape[0], left : left + ink.shape[1]] = ink
    small = cv2.resize(square, (_GLYPH_SIDE, _GLYPH_SIDE), interpolation=cv2.INTER_AREA).ravel()
    return small / (np.linalg.norm(small) + 1e-6)
