"""From an image to words: centre lines give the instances, and their occupied cells vote on the text."""

from dataclasses import replace

import cv2
import numpy as np

from spotting.geometry import outlines
from spotting.geometry.boxes import transform
from spotting.geometry.packing import packed
from spotting.geometry.resampling import Picture, assembled, on_host, turned
from spotting.models import Engine, scores
from spotting.models.config import ModelConfig
from spotting.models.dense import search
from spotting.models.dense.outlining import Found, as_words
from spotting.models.dense.targets import cores
from spotting.models.mango import grid
from spotting.models.mango.windows import Windows, stride_of
from spotting.options import Options
from spotting.results import Attention, Word

VOTES = 3  # cells of each word
_POSITIONS = 4096  # of windows, in one call of the reader
_LEVEL = 25  # degrees within which text counts as level
_HALO = np.array([16, 16])  # pixels around a window that its features mostly come from
_BLOCK = 8
_CROP_HEIGHT, _CROP_WIDTH = 32, 1024  # that a picture of one word is fitted into


def predict(engine: Engine, config: ModelConfig, image: Picture, options: Options) -> list[Word]:
    """Attention is learned on text that is near level, so an image whose text is not is also read turned."""

    def read(picture: Picture, first: search.View, fields: np.ndarray) -> list[Word]:
        seen = search.all_views(engine, picture, first, fields)
        return search.merged([read_look(engine, config, options, view) for view in seen])

    if options.cropped:
        view, _ = search.view_at(engine, image, min(_CROP_HEIGHT / image.shape[0], _CROP_WIDTH / image.shape[1]))
        found, whole = Found.whole(*view.picture.shape[1::-1]), Found.whole(*image.shape[1::-1])
        return read_look(engine, config, options, replace(view, found=found, regions=whole.outlines))
    first, fields = search.coarse_view(engine, config, image, options)
    angle = _stray_angle(first.found)
    words = read(image, first, fields)
    # Turning a long strip by other than quarters would need a vast canvas.
    if angle is None or (angle % 90 and max(image.shape[:2]) > 4 * min(image.shape[:2])):
        return words
    pixels, matrix = turned(on_host(image), -angle)
    level = engine.picture(pixels)
    scale = max(first.picture.shape[:2]) / max(image.shape[:2])
    again = read(level, *search.view_at(engine, level, scale))
    return search.merged([words, [_mapped(word, np.linalg.inv(matrix)) for word in again]])


def _stray_angle(found: Found) -> float | None:
    """The direction of the text that is not level, where that is over a quarter of the text."""
    chords = (found.outlines[:, :, -1] - found.outlines[:, :, 0]).mean(1) @ (1, -1j)
    stray = chords[np.abs(np.angle(chords, deg=True)) > _LEVEL]
    if np.abs(stray).sum() <= np.abs(chords).sum() / 4:
        return None
    angle = float(np.angle(stray.sum(), deg=True))
    return 90 * round(angle / 90) if abs((angle + 45) % 90 - 45) < 10 else angle


def _mapped(word: Word, matrix: np.ndarray) -> Word:
    attention = word.attention and replace(word.attention, corners=transform(word.attention.corners, matrix))
    return replace(Word.at(word.text, word.score, transform(np.array(word.polygon), matrix)), attention=attention)


def read_look(engine: Engine, config: ModelConfig, options: Options, view: search.View) -> list[Word]:
    regions, size, stride = view.found.outlines, np.array(view.picture.shape[1::-1]), stride_of(config.architecture)
    cells = grid.occupied(cores(regions), grid.cell_size(config.grid, *size), VOTES)
    windows = Windows.around(regions, stride, -(-size // stride))
    features, shifts = view.features, np.zeros((len(regions), 2), np.int64)
    if config.architecture == "mango-fast":
        features, shifts = _features_near(engine, view.picture, windows)
    words, corners = [], windows.corners()
    for group in windows.alike(_POSITIONS):
        inputs = windows[group].reader_inputs(features, regions[group], cells.centres[group], shifts[group])
        probabilities, masks = engine.run("reader", *inputs)
        texts, confidence = grid.vote(
            options.restricted(probabilities, config.charset), cells.ratios[group], config.charset
        )
        found, stripped = view.found[group], [text.strip() for text in texts]
        read = as_words(stripped, scores.raw_scores(confidence, found.scores), view.regions[group], found.curved)
        for at, word in enumerate(read):
            if not (word.text and options.keeps(word)):
                continue
            width, height = windows.sizes[index := group[at]]
            place = _to_image(corners[index], regions[index, None], view.regions[index, None])
            attention = Attention(masks[at, : len(texts[at]), :height, :width].copy(), place)
            words.append(replace(word, attention=attention))
    return words


def _to_image(points: np.ndarray, seen: np.ndarray, placed: np.ndarray) -> np.ndarray:
    """A view only scales and moves a word, so its outline in the picture and in the image gives the mapping."""
    scale = outlines.sizes(placed)[0] / outlines.sizes(seen)[0]
    return (points - seen.mean((0, 1, 2))) * scale + placed.mean((0, 1, 2))


def _features_near(engine: Engine, picture: Picture, windows: Windows) -> tuple[Picture, np.ndarray]:
    """The feature map, computed only around text: those parts of the picture are packed together, unchanged.

    Also gives how far each window has moved in the map, (N, 2).
    """
    blocks = -(-np.array(picture.shape[1::-1]) // _BLOCK)
    starts = np.maximum(windows.starts * windows.stride - _HALO, 0) // _BLOCK
    ends = -(-((windows.starts + windows.sizes) * windows.stride + _HALO) // _BLOCK)
    needed = np.zeros(blocks[::-1], np.uint8)
    for (left, top), (right, bottom) in zip(starts.tolist(), ends.tolist(), strict=True):
        needed[top:bottom, left:right] = 1
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(needed, connectivity=4)
    sources, sizes, parts = boxes[1:, :2] * _BLOCK, boxes[1:, 2:4] * _BLOCK, labels[starts[:, 1], starts[:, 0]] - 1
    places, (width, height) = packed(sizes, step=32)
    if width * height > blocks.prod() * _BLOCK**2:
        sources = places = np.zeros((1, 2), np.int64)
        sizes, parts, (width, height) = blocks[None] * _BLOCK, parts * 0, blocks * _BLOCK
    moves = zip(sources.tolist(), places.tolist(), sizes.tolist(), strict=True)
    together = assembled(width, height, ((*place, picture[y : y + h, x : x + w]) for (x, y), place, (w, h) in moves))
    return engine.run("glyphs", together[None])[0][0], (places - sources)[parts] // windows.stride
