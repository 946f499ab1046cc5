"""PDF pages as RGB arrays, drawn by PDFium."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, NamedTuple

import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from spotting.errors import ImageError
from spotting.io import images

_TYPE_SCALE = 3.0  # pixels for each point: 216 dpi, where 6-point type is 18 pixels
_MOST_DRAWN_PIXELS = 100_000_000
_SCAN_COVER = 0.5  # of a page, by its images together
_SCAN_LAYER = 0.02  # of a page; a smaller image, such as a stamp, does not set its resolution
_DRAWN_COST, _EMBEDDED_COST = 4, 6  # peak bytes for each pixel

_PDFIUM = threading.RLock()  # It takes one call at a time, even on different documents.


class _Embedded(NamedTuple):
    pixels: int
    area: float  # in square points
    scale: float  # pixels for each point


class Pdf:
    def __init__(self, file: IO[bytes]) -> None:
        with _PDFIUM:
            try:
                self._document = pdfium.PdfDocument(file)
            except pdfium.PdfiumError as error:
                is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
                raise ImageError("the PDF is encrypted" if is_locked else f"damaged PDF: {error}") from error
            self._document.init_forms()  # so that what was typed into a form is drawn
            self.count = len(self._document)

    def close(self) -> None:
        with _PDFIUM:
            self._document.close()

    @contextmanager
    def _page(self, index: int) -> Iterator[pdfium.PdfPage]:
        with _PDFIUM, images.decoding("page"), closing(self._document[index]) as page:
            yield page

    def peak_bytes(self, index: int) -> int:
        with self._page(index) as page:
            return _layout(page)[1]

    def decode(self, index: int) -> np.ndarray:
        with self._page(index) as page:
            scale, _ = _layout(page)
            with closing(page.render(scale, rev_byteorder=True)) as bitmap:
                image = np.ascontiguousarray(bitmap.to_numpy())  # (h, w, 3), in memory that Python owns
            _require_whole_images(page, is_blank=image.min() == image.max())
        return image


def _layout(page: pdfium.PdfPage) -> tuple[float, int]:
    """The pixels to draw for each point, and the most memory that drawing takes."""
    area, embedded, has_type = math.prod(page.get_size()), [], False
    for part in page.get_objects():
        if part.type == raw.FPDF_PAGEOBJ_IMAGE:
            embedded.append(_embedded(part))
        elif part.type == raw.FPDF_PAGEOBJ_TEXT:
            # A scanner lays the text that it recognised over the scan, unseen.
            has_type |= raw.FPDFTextObj_GetTextRenderMode(part) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
        elif part.type == raw.FPDF_PAGEOBJ_PATH:
            has_type = True  # It may be set as outlines.
    scale = _TYPE_SCALE
    if sum(image.area for image in embedded) >= _SCAN_COVER * area:
        own = max((image.scale for image in embedded if image.area >= _SCAN_LAYER * area), default=_TYPE_SCALE)
        scale = max(own, _TYPE_SCALE) if has_type else own
    # Sides are rounded up, so a scan would otherwise gain a pixel from the rounding of its page's size.
    scale = min(scale, math.sqrt(_MOST_DRAWN_PIXELS / area)) * (1 - 2e-5)
    peak = int(_DRAWN_COST * area * scale**2) + _EMBEDDED_COST * sum(image.pixels for image in embedded)
    if peak > images.MAX_DECODING_BYTES:
        raise ImageError(f"the page's images are over the limit of {images.MAX_PIXELS // 10**6} megapixels")
    return scale, peak


def _embedded(image: pdfium.PdfImage) -> _Embedded:
    matrix, form = image.get_matrix(), image.container  # from the unit square to the page
    while form is not None:
        matrix, form = matrix.multiply(form.get_matrix()), form.container
    width, height = image.get_px_size()
    across, down = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
    scale = max(width / across, height / down) if across and down else 0.0
    return _Embedded(width * height, across * down, scale)


def _require_whole_images(page: pdfium.PdfPage, is_blank: bool) -> None:
    """PDFium draws what it can of a damaged image, and says nothing."""
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        if image.get_filters() == ["DCTDecode"]:
            images.whole_jpeg(bytes(image.get_data()))
        if is_blank:
            image.get_bitmap().close()
