"""Paints a sheet of ink into a scene: weight, outline, shadow, glow, a sign behind it, and focus."""

from typing import NamedTuple

import cv2
import numpy as np

from spotting.geometry.boxes import transform, translation
from spotting.geometry.resampling import warp
from spotting.synth.chance import LUMA, colour, log_uniform, pick
from spotting.synth.typeset import Sheet


class _Laid(NamedTuple):
    """The part of an image that a sheet covers, and the sheet's ink and corners there."""

    region: np.ndarray
    ink: np.ndarray
    corners: np.ndarray


def footprint(sheet: Sheet, placement: np.ndarray) -> np.ndarray:
    """(4, 2): the sheet's corners in the scene."""
    height, width = sheet.ink.shape
    return transform(np.array([[0.0, 0], [width, 0], [width, height], [0, height]]), placement)


def _laid(image: np.ndarray, ink: np.ndarray, sheet: Sheet, placement: np.ndarray, size: float) -> _Laid | None:
    corners = footprint(sheet, placement)
    left, top = np.maximum(corners.min(0), 0).astype(int).tolist()
    right, bottom = np.minimum(corners.max(0) + 1, image.shape[1::-1]).astype(int).tolist()
    if right - left < 2 or bottom - top < 2:
        return None
    region = image[top:bottom, left:right]
    ink = warp(ink, translation(-left, -top) @ placement, size / sheet.unit, region.shape[1::-1])
    return _Laid(region, ink, corners - (left, top))


def print_on(rng: np.random.Generator, image: np.ndarray, sheet: Sheet, placement: np.ndarray, size: float) -> None:
    """As `paint`, in flat ink, now and then on a flat panel."""
    if not (laid := _laid(image, _worn(rng, sheet, size) if rng.random() < 0.5 else sheet.ink, sheet, placement, size)):
        return
    region, ink, corners = laid
    ground = float(np.dot(cv2.mean(region)[:3], LUMA))
    if rng.random() < 0.15:
        ground = rng.uniform(0, 255)
        cv2.fillPoly(region, [corners.round().astype(np.int32)], colour(rng, ground).tolist())
    contrast = max(ground, 255 - ground) * (rng.uniform(0.8, 1) if rng.random() < 0.75 else rng.uniform(0.45, 0.8))
    shade = ground - contrast if ground > 128 else ground + contrast
    # Hinting and gamma make thin strokes darker or lighter than their coverage.
    weight = 255 * np.linspace(0, 1, 256) ** log_uniform(rng, 0.6, 1.15)
    region[:] = _blend(region, _coat(rng, region.shape, shade, 0), cv2.LUT(ink, weight.astype(np.uint8)), 1.0)


def paint(rng: np.random.Generator, image: np.ndarray, sheet: Sheet, placement: np.ndarray, size: float) -> None:
    """Paint in place. `placement` maps the sheet into the image, where a capital is `size` pixels high."""
    if not (laid := _laid(image, _worn(rng, sheet, size), sheet, placement, size)):
        return
    region, ink, corners = laid
    mean, spread = cv2.meanStdDev(region[::2, ::2])
    ground, clutter = float(mean.ravel() @ LUMA), float(spread.ravel() @ LUMA)
    painted = region
    if rng.random() < (0.75 if clutter > 30 else 0.25):
        sign = np.zeros(region.shape[:2], np.uint8)
        outline = [corners.round().astype(np.int32)]
        cv2.fillPoly(sign, outline, 255, cv2.LINE_AA)
        ground, clutter = rng.uniform(0, 255), clutter * 0.1
        painted = _blend(painted, _coat(rng, region.shape, ground, 14), sign, rng.uniform(0.88, 1))
        if rng.random() < 0.25:
            frame = colour(rng, rng.uniform(0, 255)).tolist()
            cv2.polylines(painted, outline, True, frame, max(1, round(size * rng.uniform(0.03, 0.15))), cv2.LINE_AA)

    contrast = min(log_uniform(rng, 35, 260) + 1.3 * clutter + 3 * max(16 - size, 0), max(ground, 255 - ground))
    shade = pick(rng, [shade for shade in (ground - contrast, ground + contrast) if -1 < shade < 256])
    opposite = rng.uniform(0, 60) if shade > 128 else rng.uniform(195, 255)
    for mask, brightness, opacity in _effects(rng, ink, size, shade, opposite):
        painted = _blend(painted, _coat(rng, region.shape, brightness, 0), mask, opacity)
    painted = _blend(painted, _coat(rng, region.shape, shade, contrast * 0.25), ink, 1.0)

    if (sigma := (size - 4) * rng.uniform(0, 0.09)) > 0.4 and rng.random() < 0.3:
        # Only the surroundings of the ink lose focus, so that no edge of the region gives the text away.
        reach = int(3 * sigma) * 2 + 3
        near = cv2.blur(cv2.dilate(ink, np.ones((reach, reach), np.uint8)), (reach, reach))
        sigma = min(sigma, 4.0)
        painted = _blend(painted, cv2.GaussianBlur(painted, (0, 0), sigma, sigmaY=sigma * rng.uniform(0.5, 1)), near, 1)
    region[:] = painted


def _worn(rng: np.random.Generator, sheet: Sheet, size: float) -> np.ndarray:
    """The ink made bolder, broken into dots, scuffed or underlined."""
    ink, kind = sheet.ink, rng.random()
    # Hairlines vanish in small text.
    if (kind < 0.15 and not sheet.is_dense) or (
        size < 20 and cv2.erode(ink, np.ones((2, 2), np.uint8)).sum() < 0.4 * ink.sum()
    ):
        width = max(2, round(sheet.unit * rng.uniform(0.04, 0.09)))
        return cv2.dilate(ink, np.ones((width, width), np.uint8))
    if kind < 0.17 and size > 20:
        pitch = max(3, round(sheet.unit / rng.uniform(7, 12)))
        ink = ink.copy()
        ink[::pitch], ink[:, ::pitch] = 0, 0
    elif kind < 0.22 and size > 16:
        grain = rng.integers(0, 900, (ink.shape[0] // 3 + 1, ink.shape[1] // 3 + 1)).clip(0, 255).astype(np.uint8)
        ink = cv2.min(ink, cv2.resize(grain, ink.shape[::-1]))
    elif kind < 0.25 and sheet.polygons.shape[1] == 4:
        rules = list(sheet.polygons[:, 2:].round().astype(np.int32))
        ink = cv2.polylines(ink.copy(), rules, False, 255, max(1, round(sheet.unit * 0.06)))
    return ink


def _effects(
    rng: np.random.Generator, ink: np.ndarray, size: float, shade: float, opposite: float
) -> list[tuple[np.ndarray, float, float]]:
    """What lies under the letters, lowest first: a mask, its brightness and its opacity."""
    layers = []
    if rng.random() < 0.18:
        dx, dy = rng.uniform(-0.11, 0.11, 2) * size
        shadow = cv2.warpAffine(ink, translation(dx, dy)[:2], ink.shape[::-1])
        if rng.random() < 0.35:
            # Solid letters show their sides.
            shadow = cv2.max(shadow, cv2.warpAffine(ink, translation(dx / 2, dy / 2)[:2], ink.shape[::-1]))
        softness = 1 + 2 * int(size * rng.uniform(0, 0.06))
        depth = shade * rng.uniform(0, 0.5) if shade > 90 else rng.uniform(90, 200)
        layers.append((cv2.blur(shadow, (softness, softness)), depth, rng.uniform(0.5, 1)))
    if shade > 150 and rng.random() < 0.15:
        reach = 3 + 2 * int(size * rng.uniform(0.05, 0.25))
        layers.append((cv2.blur(ink, (reach, reach)), shade, rng.uniform(0.5, 1)))
    if size > 14 and rng.random() < 0.16:
        reach = 3 + 2 * int(min(size * rng.uniform(0, 0.08), 6))
        layers.append((cv2.dilate(ink, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))), opposite, 1.0))
    return layers


def _coat(rng: np.random.Generator, shape: tuple[int, ...], brightness: float, unevenness: float) -> np.ndarray:
    """A colour that is flat, or drifts across the region."""
    knots = (1, 1) if rng.random() < 0.6 else (int(rng.integers(1, 5)), int(rng.integers(1, 8)))
    drift = rng.normal(0, unevenness, (*knots, pick(rng, (1, 3)))) if knots != (1, 1) else np.zeros((1, 1, 1))
    return cv2.resize((colour(rng, brightness) + drift).clip(0, 255).astype(np.uint8), (shape[1], shape[0]))


def _blend(under: np.ndarray, over: np.ndarray, mask: np.ndarray, opacity: float) -> np.ndarray:
    weight = mask * np.float32(opacity / 255)
    return cv2.blendLinear(under, over, 1 - weight, weight)
