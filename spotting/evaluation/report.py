"""The HTML report: the figures, then every image with its outcomes, the worst first. No page has outside assets."""

import base64
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.resources import files as package_files
from itertools import batched
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np
from PIL import Image

from spotting.evaluation.summary import Judged
from spotting.evaluation.text_metrics import tokens
from spotting.io import images

IMAGES_PER_PAGE = 500
_COLOURS = {"right": "#00a844", "misread": "#ff9100", "missed": "#2979ff", "false": "#ff1744"}


class Thumbnail(NamedTuple):
    """A JPEG file, and the size of the image that it shows."""

    content: bytes
    width: int
    height: int

    @classmethod
    def of(cls, image: np.ndarray, images_in_report: int) -> "Thumbnail":
        """Smaller in a report of many pages."""
        side = 1024 if images_in_report <= 2 * IMAGES_PER_PAGE else 400
        picture = Image.fromarray(image)
        picture.thumbnail((side, side), Image.Resampling.BILINEAR)
        return cls(images.encode(np.asarray(picture), quality=65), image.shape[1], image.shape[0])

    @property
    def url(self) -> str:
        return f"data:image/jpeg;base64,{base64.b64encode(self.content).decode()}"


def pages(
    location: str, figures: dict[str, Any], judged: list[Judged], thumbnail: Callable[[Judged], Thumbnail]
) -> Iterator[tuple[str, str]]:
    """Each page's location and HTML. The first is at `location`, and the others lie beside it."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((package_files(__package__) / "report.html").read_text("utf-8"))
    worst_first = sorted(judged, key=lambda image: (-image.mistakes, image.id))
    batches = list(batched(worst_first, IMAGES_PER_PAGE))
    stem, ending = posixpath.splitext(location)
    locations = [location, *(f"{stem}.page-{number}{ending}" for number in range(2, len(batches) + 1))]
    links = [quote(posixpath.basename(page)) for page in locations]
    for number, (page, batch) in enumerate(zip(locations, batches, strict=True), 1):
        shown = [(image, thumbnail(image)) for image in batch]
        html = template.render(
            figures=figures, colours=_COLOURS, images=shown, page=number, links=links, points=_points, lacks=_lacks
        )
        yield page, html


def _points(polygon: np.ndarray) -> str:
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in polygon.tolist())


def _lacks(text: str, other: str) -> str:
    """The tokens of `text` that `other` lacks."""
    return " ".join((Counter(tokens(text)) - Counter(tokens(other))).elements())
