"""Pictures of words drawn on their images."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps

from spotting.geometry.boxes import translation, upright
from spotting.geometry.resampling import warp
from spotting.io import files, images
from spotting.io.caption_fonts import captioned

_ATTENTION_COLOURS = np.array([(255, 40, 40), (40, 220, 40), (60, 90, 255), (255, 220, 0), (255, 0, 255)])


class Outlined(Protocol):
    """A word that was read, or a label."""

    @property
    def text(self) -> str: ...
    @property
    def polygon(self) -> ArrayLike | None: ...


class Mark(NamedTuple):
    polygon: ArrayLike
    text: str
    colour: str


def draw(image: np.ndarray, words: Iterable[Outlined], longest_side: int | None = None) -> Image.Image:
    """Outline each word, with its text beside it and a dot on its top-left corner. Ignored or unread text is grey."""
    marks = []
    for word in words:
        # A label with no position is written in the image's corner.
        polygon = [(0, image.shape[0] / 10)] if word.polygon is None else word.polygon
        is_ignored = getattr(word, "ignore", False) or not word.text
        marks.append(Mark(polygon, "", "#a0a0a0") if is_ignored else Mark(polygon, word.text, "#00e65a"))
    return draw_marks(image, marks, longest_side)


def draw_marks(image: np.ndarray, marks: Iterable[Mark], longest_side: int | None = None) -> Image.Image:
    picture = Image.fromarray(image)
    if longest_side:
        picture = ImageOps.contain(picture, (longest_side, longest_side))
    scale, unit = picture.width / image.shape[1], max(1, round(min(picture.size) / 350))
    pen = ImageDraw.Draw(picture)
    for polygon, text, colour in marks:
        if not (points := [(x, y) for x, y in (np.reshape(polygon, (-1, 2)) * scale).tolist()]):
            continue
        pen.line([*points, points[0]], colour, unit)
        if text:
            pen.circle(points[0], unit + 1, "red")
            corner = (min(x for x, _ in points), min(y for _, y in points))
            caption, font = captioned(" ".join(text.split()), 10 + 3 * unit)
            pen.text(corner, caption, "yellow", font, "ld", stroke_width=1, stroke_fill="black")
    return picture


def with_attention(image: np.ndarray, maps: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """MANGO's equation 10: every word's mask for its k-th character, summed and tinted in the k-th colour."""
    tints = np.zeros((*image.shape[:2], 4), np.uint8)
    for masks, corners in maps:
        count, rows, columns = masks.shape
        masks = masks / (masks.max((1, 2), keepdims=True) + 1e-6)
        strength = masks.sum(0)[..., None]
        colours = np.einsum("khw,kc->hwc", masks, np.resize(_ATTENTION_COLOURS, (count, 3))) / (strength + 1e-6)
        tile = np.dstack([colours, 150 * strength.clip(0, 1)]).astype(np.uint8)
        corners = corners.astype(np.float32)
        (left, top), (right, bottom) = np.clip([corners.min(0), corners.max(0)], 0, image.shape[1::-1]).astype(int)
        if (region := tints[top:bottom, left:right]).size:
            matrix = cv2.getPerspectiveTransform(upright((0, 0), (columns, rows)).astype(np.float32), corners)
            laid = warp(tile, translation(-left, -top) @ matrix, 1, region.shape[1::-1])
            np.copyto(region, laid, where=laid[..., 3:] > region[..., 3:])
    tinted = Image.alpha_composite(Image.fromarray(image).convert("RGBA"), Image.fromarray(tints))
    return np.asarray(tinted.convert("RGB"))


def contact_sheet(pictures: list[Image.Image], columns: int = 3) -> Image.Image:
    columns = min(columns, len(pictures))
    width, height = (max(picture.size[axis] for picture in pictures) + 4 for axis in (0, 1))
    sheet = Image.new("RGB", (columns * width, -(-len(pictures) // columns) * height), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width + 2, index // columns * height + 2))
    return sheet


def save(picture: Image.Image, location: str) -> None:
    """As PNG where the name says so, else as JPEG."""
    format = "PNG" if files.extension(location) == "png" else "JPEG"
    files.write_bytes(location, images.encode(np.asarray(picture), format))
