"""Small copies of fonts and backgrounds, for a training machine that is slow to reach."""

import io
import logging
import posixpath
import string

import cv2
from fontTools import subset
from fontTools.ttLib import TTFont

from spotting.errors import ImageError
from spotting.io import files, images
from spotting.synth.fonts import Font, list_fonts

ASCII = string.ascii_letters + string.digits + string.punctuation + " "


def pack_fonts(source: str, out: str, characters: str = ASCII) -> tuple[int, int]:
    """Copy each usable font with only those characters. Returns how many were kept and left out."""
    logging.getLogger("fontTools").setLevel(logging.CRITICAL)
    entries, kept = list_fonts(source), 0
    for entry in entries:
        if Font(entry.path).usable and (small := _subset(files.read_bytes(entry.path), characters)):
            files.write_bytes(files.join(out, posixpath.splitext(entry.relative)[0] + ".otf"), small)
            kept += 1
    return kept, len(entries) - kept


def _subset(content: bytes, characters: str) -> bytes | None:
    options = subset.Options(hinting=False, layout_features=[], notdef_outline=True, desubroutinize=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "kern", "gvar", "fvar", "avar", "HVAR", "MVAR", "STAT"]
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
