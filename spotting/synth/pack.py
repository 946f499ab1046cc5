"""Small copies of fonts and backgrounds, for a training machine that is slow to reach."""

import io
import logging
import posixpath

import cv2
from fontTools import subset
from fontTools.ttLib import TTFont

from spotting.errors import ImageError
from spotting.io import files, images
from spotting.synth.fonts import Font, list_fonts, writes
from spotting.text import scripts, shapes

_SHAPED_SAMPLE = "אبकก"
_SHAPED = "".join(map(chr, range(0x590, 0x10A0)))
_LAYOUT_TABLES = ["GSUB", "GPOS", "GDEF"]


def pack_fonts(source: str, out: str) -> tuple[int, int]:
    """Copy each usable font with only the characters that the shipped model reads, or marks if it has no others.

    Returns how many were kept and left out.
    """
    logging.getLogger("fontTools").setLevel(logging.CRITICAL)
    readable = "".join(shapes.readable(shapes.alphabets_charset()) | shapes.readable(scripts.cjk_charset()))
    entries, kept = list_fonts(source), 0
    for entry in entries:
        font = Font(entry.path)
        is_shaped = not font.usable and any(writes(font, letter) for letter in _SHAPED_SAMPLE)
        if not (font.usable or is_shaped):
            continue
        if small := _subset(files.read_bytes(entry.path), _SHAPED if is_shaped else readable, is_shaped):
            files.write_bytes(files.join(out, posixpath.splitext(entry.relative)[0] + ".otf"), small)
            kept += 1
    return kept, len(entries) - kept


def _subset(content: bytes, characters: str, is_shaped: bool) -> bytes | None:
    options = subset.Options(hinting=False, notdef_outline=True, desubroutinize=True)
    options.drop_tables += ["MATH", "kern", "gvar", "fvar", "avar", "HVAR", "MVAR", "STAT"]
    options.drop_tables += [] if is_shaped else _LAYOUT_TABLES
    subsetter, buffer = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(text=characters)
    try:
        font = TTFont(io.BytesIO(content), fontNumber=0, lazy=True)
        subsetter.subset(font)
        font.flavor = None
        font.save(buffer)
    except Exception:  # Old fonts break the specification in many ways that FreeType forgives and fontTools does not.
        return None
    return buffer.getvalue()


def pack_backgrounds(source: str, out: str, side: int = 384, quality: int = 55) -> tuple[int, int]:
    """Copy each photograph as WebP, at most `side` pixels long. Returns how many were kept and left out."""
    entries, kept = files.list_images(source)[0], 0
    for entry in entries:
        try:
            image = images.decode(images.fetch(entry.path))
        except ImageError:
            continue
        if (scale := side / max(image.shape)) < 1:
            size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        files.write_bytes(files.join(out, entry.relative + ".webp"), images.encode(image, "WEBP", quality))
        kept += 1
    return kept, len(entries) - kept
