"""Pillow pictures of any mode and depth to RGB arrays (height, width, 3).

Large pictures are converted a strip at a time, so that no step holds another whole copy.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image

type Box = tuple[int, int, int, int]

_STRIP_PIXELS = 2**22
_LIGHT = 160  # the mean level above which content shows better on black
_OUTLYING_SHARE = 0.005  # of the pixels, at each end of the range
_SIGNAL_TO_NOISE = 20
_FULL_ENOUGH = 64  # levels of the high byte, above which the low one adds nothing to read


def to_rgb(picture: Image.Image) -> np.ndarray:
    if picture.mode.startswith(("I", "F")):
        picture = _stretched(picture, "L", partial(_values, picture))
    background = _background(picture) if picture.has_transparency_data else None
    image = np.empty((picture.height, picture.width, 3), np.uint8)
    for box in _strips(picture):
        strip = picture.crop(box)
        if background:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, background), strip.convert("RGBA"))
        image[box[1] : box[3]] = np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))
    return image


def is_dim(high_bytes: Image.Image) -> bool:
    """Whether a 16-bit colour picture needs its low bytes too."""
    low, high = _bulk_range(_sample(high_bytes, partial(_values, high_bytes)))
    return bool(high - low < _FULL_ENOUGH)


def from_byte_planes(high_bytes: Image.Image, low_bytes: Image.Image) -> Image.Image:
    """An 8-bit picture from the two halves of a 16-bit colour one."""

    def values(box: Box) -> np.ndarray:
        high, low = (_values(plane, box)[..., :3] for plane in (high_bytes, low_bytes))
        return 256 * high + low

    picture = _stretched(high_bytes, "RGB", values)
    if high_bytes.mode == "RGBA":
        picture.putalpha(high_bytes.getchannel("A"))
    return picture


def _strips(picture: Image.Image) -> Iterator[Box]:
    rows = max(_STRIP_PIXELS // max(picture.width, 1), 1)
    for top in range(0, picture.height, rows):
        yield 0, top, picture.width, min(top + rows, picture.height)


def _values(picture: Image.Image, box: Box) -> np.ndarray:
    return np.asarray(picture.crop(box), np.float32)


def _background(picture: Image.Image) -> str:
    """Black or white, whichever shows a transparent picture's content."""
    counts = np.zeros(256)
    for box in _strips(picture):
        strip = picture.crop(box).convert("RGBA")
        counts += strip.convert("L").histogram(strip.getchannel("A"))
    return "black" if counts @ np.arange(256) > _LIGHT * counts.sum() else "white"


def _stretched(picture: Image.Image, mode: str, values: Callable[[Box], np.ndarray]) -> Image.Image:
    """8 bits, with the content's range spread over all of them. `values` gives a box's (h, w[, channels])."""
    low, high = _content_range(_sample(picture, values))
    stretched = Image.new(mode, picture.size)
    for box in _strips(picture):
        levels = (np.nan_to_num(values(box), nan=low).clip(low, high) - low) * (255 / ((high - low) or 1))
        stretched.paste(Image.fromarray(levels.round().astype(np.uint8)), box)
    return stretched


def _sample(picture: Image.Image, values: Callable[[Box], np.ndarray]) -> np.ndarray:
    """(h, w, colours): finite values, on a grid of a few million pixels at most."""
    step = int((picture.width * picture.height / _STRIP_PIXELS) ** 0.5) + 1
    sample = np.concatenate([values(box)[::step, ::step].copy() for box in _strips(picture)])
    sample = np.atleast_3d(sample)[..., :3]
    if not (is_finite := np.isfinite(sample)).all():
        sample[~is_finite] = np.median(sample[is_finite]) if is_finite.any() else 0
    return sample


def _bulk_range(sample: np.ndarray) -> np.ndarray:
    return np.quantile(sample, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE])


def _content_range(sample: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest levels that belong to the picture, and not to a hot pixel or a glint."""
    if min(sample.shape[:2]) < 3:
        return float(sample.min()), float(sample.max())

    # A stroke has three pixels in a row, and a faulty pixel has not.
    runs = [(lines[:-2], lines[1:-1], lines[2:]) for lines in (sample, sample.swapaxes(0, 1))]
    low = min(np.maximum(np.maximum(first, second), third).min() for first, second, third in runs)
    high = max(np.minimum(np.minimum(first, second), third).max() for first, second, third in runs)

    # Where the bulk of the pixels shows more than noise, whatever lies far outside it is clipped.
    bulk_low, bulk_high = _bulk_range(sample)
    span, noise = bulk_high - bulk_low, np.median(np.abs(np.diff(sample, axis=1)))
    if span > _SIGNAL_TO_NOISE * noise:
        low, high = max(low, bulk_low - span / 2), min(high, bulk_high + span / 2)
    return (float(low), float(high)) if low < high else (float(sample.min()), float(sample.max()))
