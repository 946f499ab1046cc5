"""From rows and a seed to a batch, the same under Ray Data and under a DataLoader. Needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.data.shards import Split
from spotting.geometry.boxes import translation, upright
from spotting.geometry.resampling import warp
from spotting.io.tables import Row
from spotting.models import Batch, architecture
from spotting.models.glass_fast import crops
from spotting.models.glass_fast.phrases import crop_batch
from spotting.synth.camera import photographed
from spotting.synth.chance import log_uniform, pick, pose
from spotting.synth.renderer import Renderer, draw_angle, shared_renderer
from spotting.text.shapes import reads_shapes
from spotting.training.mosaic import mosaic
from spotting.training.recipe import Recipe
from spotting.training.views import warped, whole_views

_SPANS = (*[1] * 20, *[2] * 9, 3, 3, 3, 5)  # of the crops of a step
_DENSE_SPANS = (*[1] * 4, *[2] * 5, *[3] * 2, 5)  # wide crops are fuller, and there are many characters to learn
_FEWEST_FONTS = 16  # in such a step
CORES_TO_A_LOADER = 6  # when training on a CPU, where making a batch takes a fraction of a step


@dataclass(frozen=True)
class BatchSource:
    """Each worker's batch for each step, as a function of those two numbers. So a resumed run repeats no batch."""

    recipe: Recipe
    data: tuple[Split, ...]

    def batch(self, rank: int, step: int) -> Batch:
        seed = [self.recipe.seed, rank, step]
        rng = np.random.default_rng([*seed, 1])
        stored = rng.binomial(self.recipe.images_per_step, 1 - self.recipe.rendered_share) if self.data else 0
        return make_batch(self.draw(rng, stored) if self.data else [], seed, self.recipe)

    def draw(self, rng: np.random.Generator, count: int) -> list[Row]:
        """Rows at random, each with the number of its `dataset`."""
        # A small dataset is seen more often for its size, so that a large one does not drown it.
        odds = np.array(self.recipe.data_weights or [len(split) ** 0.5 for split in self.data])
        counts = rng.multinomial(count, odds / odds.sum()).tolist()
        return [row | {"dataset": at} for at, split in enumerate(self.data) for row in split.draw(rng, counts[at])]


def make_batch(rows: list[Row], seed: Sequence[int], recipe: Recipe) -> Batch:
    """A random view of each row, and rendered scenes up to the batch size: `images` (B, H, W, 3) and the targets."""
    rng, size = np.random.default_rng(seed), recipe.image_size
    renderer = shared_renderer(recipe.assets, recipe.turned_share, reads_shapes(recipe.model.charset))
    stored = [with_labels(Scene.from_row(row).with_case_marked(), recipe.labels) for row in rows]
    if recipe.learns.endswith("reader"):
        return _crops(stored, rng, recipe, renderer)
    rendered = range(recipe.images_per_step - len(rows))
    if recipe.model.is_one_string:
        scenes = [_whole(scene, rng, size) for scene in stored] + [renderer.render_plate(rng, size) for _ in rendered]
    elif recipe.mosaic:
        scenes = [mosaic(stored, [renderer.render(rng, size, size) for _ in rendered], recipe.words_per_step, rng)]
    elif recipe.views != "crops":
        scenes = whole_views(stored + [renderer.render(rng, size, size * 3 // 4) for _ in rendered], rng, recipe)
    else:
        scenes = [augmented_view(scene, rng, recipe, renderer) for scene in stored]
        scenes += [renderer.render(rng, size, size) for _ in rendered]
    return {"images": np.stack([scene.image for scene in scenes]), **architecture(recipe.model).targets(scenes, rng)}


def _crops(stored: list[Scene], rng: np.random.Generator, recipe: Recipe, renderer: Renderer) -> Batch:
    """For a reader alone: words and phrases of the stored scenes, then of rendered blocks, all at one width."""
    charset = recipe.model.charset_of(recipe.learns)
    spans = pick(rng, _DENSE_SPANS if crops.is_dense(charset) else _SPANS)
    wanted = max(4, recipe.words_per_step // spans)
    aspect = crops.span_aspect(charset) * spans
    blocks = (renderer.render_block(rng, aspect * rng.uniform(0.7, 1.15)) for _ in count())
    most = max(2, wanted // _FEWEST_FONTS)
    return crop_batch(((scene, most) for scene in chain(stored, blocks)), charset, spans, wanted, rng)


def with_labels(scene: Scene, kind: str) -> Scene:
    """Only as much of the labels as the recipe learns from."""

    def reduced(label: Label) -> Label:
        polygon = None if kind == "text" else label.polygon
        if kind == "rectangles" and polygon is not None:
            polygon = upright(polygon.min(0), polygon.max(0))
        return replace(label, polygon=polygon, chars=None)

    return scene if kind == "characters" else Scene(scene.image, [reduced(label) for label in scene.labels])


def _whole(scene: Scene, rng: np.random.Generator, size: int) -> Scene:
    """The whole image, a little turned and scaled. Nothing says where its string is, so little may be cut off."""
    extent = np.array(scene.image.shape[1::-1], np.float64)
    scale = size / extent.max() * log_uniform(rng, 0.75, 1.1)
    centre = size / 2 + rng.uniform(-0.5, 0.5, 2) * np.maximum(size - extent * scale, 0)
    matrix = translation(*centre) @ pose(rng, scale, rng.normal(0, 4)) @ translation(*-extent / 2)
    return Scene(warp(scene.image, matrix, scale, (size, size)), [label.mapped(matrix) for label in scene.labels])


def augmented_view(scene: Scene, rng: np.random.Generator, recipe: Recipe, renderer: Renderer) -> Scene:
    angle = draw_angle(rng, recipe.turned_share)
    view = _view(scene, rng, recipe, angle)
    if rng.random() < recipe.extra_text_share:
        renderer.add_text(
            rng, view, 1 + int(rng.uniform(2, 12) * (recipe.image_size / 512) ** 2), log_uniform(rng, 8, 20), angle
        )
    elif rng.random() < 0.6:
        return view
    # A photograph has been through one camera already.
    return Scene(photographed(rng, view.image, 10), view.labels)


def _view(scene: Scene, rng: np.random.Generator, recipe: Recipe, angle: float) -> Scene:
    """A turned, scaled square of the scene, mostly near a word."""
    size, extent = recipe.image_size, np.array(scene.image.shape[1::-1], np.float64)
    legible = [label.polygon for label in scene.labels if not label.ignore and label.polygon is not None]

    zoom = log_uniform(rng, 0.72 * recipe.model.coarse_scale, 1.6) if rng.random() < 0.85 else log_uniform(rng, 1.6, 4)
    scale = recipe.model.search_scale(*scene.image.shape[1::-1]) * zoom
    centre = rng.uniform(0.1, 0.9, 2) * extent
    if legible and rng.random() < 0.75:
        word = pick(rng, legible)
        reach, span = 0.33 * size, float(np.linalg.norm(np.ptp(word, axis=0)))
        if span * scale > 0.5 * size and rng.random() < 0.75:
            # Only a whole word teaches its text, and reading also looks at large words from further away.
            scale = min(scale, size / span * rng.uniform(0.35, 0.85))
            reach = (size - span * scale) / 2
        centre = word.mean(0) + rng.uniform(-reach, reach, 2) / scale
    if rng.random() < 0.8:
        # A view that is half outside the image teaches half as much.
        inset = np.minimum(0.45 * size / scale, extent / 2)
        centre = centre.clip(inset, extent - inset)
    matrix = translation(size / 2, size / 2) @ pose(rng, scale, angle) @ translation(*-centre)
    return warped(scene, matrix, scale, (size, size))
