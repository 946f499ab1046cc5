"""Pictures of words drawn on their images."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from spotting import files, images
from spotting.labels import Label
from spotting.results import Word

_KEPT, _IGNORED, _START = (0, 230, 90), (160, 160, 160), (255, 60, 60)


def draw(image: np.ndarray, words: Iterable[Word | Label], longest_side: int | None = None) -> Image.Image:
    """Outline each word, with its text beside it and a dot on its own top-left corner."""
    picture = Image.fromarray(image)
    if longest_side:
        picture = ImageOps.contain(picture, (longest_side, longest_side))
    scale, unit = picture.width / image.shape[1], max(1, round(min(picture.size) / 500))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(10 + 3 * unit)
    for word in words:
        if word.polygon is None:
            continue
        points = [(x * scale, y * scale) for x, y in word.polygon]
        is_ignored = isinstance(word, Label) and word.ignore
        pen.line([*points, points[0]], _IGNORED if is_ignored else _KEPT, unit)
        if not is_ignored:
            pen.circle(points[0], unit + 1, _START)
            corner = (min(x for x, _ in points), min(y for _, y in points))
            pen.text(corner, " ".join(word.text.split()), "yellow", font, "ld", stroke_width=1, stroke_fill="black")
    return picture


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
