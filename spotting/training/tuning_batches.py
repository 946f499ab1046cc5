"""Batches for fine-tuning glass-fast: the user's examples with their labels, and general ones without."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import cv2
import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.io.tables import Row
from spotting.models import Batch
from spotting.models.dense.layout import CELL
from spotting.models.dense.targets import detection_targets
from spotting.models.glass_fast import crops
from spotting.models.glass_fast.phrases import crop_batch
from spotting.synth.assets import Assets
from spotting.synth.chance import pick
from spotting.synth.renderer import Renderer, shared_renderer
from spotting.text import scripts
from spotting.text.shapes import reads_shapes
from spotting.training.batches import BatchSource, augmented_view, with_labels
from spotting.training.general import shipped_rows

_MOST_SCENES = 24  # that a step decodes to find its words
_FEWEST_FOR_CROPS = 6  # scenes in a step without views, so that its crops are in several fonts
_PHRASE_SHARE = 0.25  # of steps, whose crops have room for a word's neighbours
_REHEARSED_SPANS = (1, 1, 2, 2, 3)
_SHIPPED_SHARE = 0.5  # of the general scenes; the rest are rendered afresh
_AROUND_A_WORD = np.array([0.5, 0.5, 0.1, 0.1])


@dataclass(frozen=True)
class TuningSource(BatchSource):
    """For V views of the user's and R general ones, unless the detector is frozen, and for each reader that learns:

    images                    (V + R, S, S, 3), with the detection targets of the first V
    labelled                  (V, S/4, S/4): cells in or beside a labelled word
    READER.own                crops (N, 32, W, 3), with the targets `words.READER.*`
    READER.rehearsed          general crops; a specialist has none
    """

    readers: tuple[str, ...] = ("reader",)
    added: str = ""
    """Characters that the starting model lacks, and so cannot teach."""
    is_caseless: tuple[bool, ...] = ()
    """For each dataset."""

    def batch(self, rank: int, step: int) -> Batch:
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, rank, step, 3])
        # A step needs some of each, whatever the recipe's share.
        share = 0 if recipe.specialist else min(max(recipe.rendered_share, 0.1), 0.9)
        general_views = int(np.ceil(recipe.images_per_step * share))
        views = max(1, recipe.images_per_step - general_views)
        learns_places = "detector" not in recipe.frozen
        own = self._own_scenes(
            rng, views if learns_places else max(views, _FEWEST_FOR_CROPS), round(recipe.words_per_step * (1 - share))
        )
        batch = self._views(own[:views], general_views, rng) if learns_places else {}

        for reader, words in self._words_for_each_reader(own).items():
            charset = recipe.model.charset_of(reader)
            scenes = list(map(_only_cjk, own)) if reader == "cjk_reader" else own
            targets = _own_crops(scenes, charset, words * (1 - share), rng)
            batch[f"{reader}.own"] = targets.pop("crops")
            batch |= {name.replace("words.", f"words.{reader}."): part for name, part in targets.items()}
            if share:
                batch[f"{reader}.rehearsed"] = self._general_crops(reader, words * share, rng)
        return batch

    def _views(self, own: list[Scene], general_views: int, rng: np.random.Generator) -> Batch:
        seen = [augmented_view(scene, rng, self.recipe, self._renderer(self.recipe.assets)) for scene in own]
        general = self._general_scenes(rng, 0)
        pictures = [*(view.image for view in seen), *(self._square(next(general), rng) for _ in range(general_views))]
        batch = {"images": np.stack(pictures), "labelled": np.stack(list(map(_labelled_cells, seen)))}
        return batch | detection_targets(seen, rng)

    def _renderer(self, assets: Assets) -> Renderer:
        return shared_renderer(assets, self.recipe.turned_share, reads_shapes(self.recipe.model.charset))

    def _own_scenes(self, rng: np.random.Generator, fewest: int, words: int) -> list[Scene]:
        """Without data, scenes from the recipe's assets are the user's own."""
        if not self.data:
            return [self._renderer(self.recipe.assets).render(rng, 512, 384) for _ in range(fewest)]
        rows = self.draw(rng, fewest)
        if (found := sum(not word["ignore"] for row in rows for word in row["words"])) < words:
            rows += self.draw(rng, max(0, min(fewest * words // max(found, 1), _MOST_SCENES) - fewest))
        return [self._scene(row) for row in rows]

    def _scene(self, row: Row) -> Scene:
        scene = with_labels(Scene.from_row(row), self.recipe.labels)
        if self.is_caseless[row["dataset"]]:
            return Scene(scene.image, [replace(label, caseless=True) for label in scene.labels])
        return scene if self.recipe.literal_labels else scene.with_case_marked()

    def _words_for_each_reader(self, scenes: list[Scene]) -> dict[str, float]:
        """The first reader has little to learn from CJK text: only to pass it on."""
        if len(self.readers) < 2:
            return dict.fromkeys(self.readers, self.recipe.words_per_step)
        is_cjk = [bool(scripts.CJK.search(label.text)) for scene in scenes for label in scene.labels]
        share = np.clip(sum(is_cjk) / max(len(is_cjk), 1), 0.25, 0.75)
        return {"reader": self.recipe.words_per_step * (1 - share), "cjk_reader": self.recipe.words_per_step * share}

    def _general_scenes(self, rng: np.random.Generator, aspect: float, is_cjk: bool = False) -> Iterator[Scene]:
        """Whole scenes, or with an `aspect`, blocks with lines of that length. None holds an added character."""
        rows, renderer, size = shipped_rows("rehearsal"), self._renderer(Assets()), self.recipe.image_size
        rows = [row for row in rows if row["source"] in ("chinese", "japanese", "korean")] if is_cjk else rows
        for _ in count():
            if is_cjk or rng.random() < _SHIPPED_SHARE:
                scene = Scene.from_row(pick(rng, rows))
            else:
                scene = renderer.render_block(rng, aspect) if aspect else renderer.render(rng, size, size)
            if is_cjk or set(self.added).isdisjoint("".join(label.text for label in scene.labels)):
                yield scene

    def _square(self, scene: Scene, rng: np.random.Generator) -> np.ndarray:
        size = self.recipe.image_size
        if scene.image.shape[:2] == (size, size):
            return scene.image
        return augmented_view(scene, rng, replace(self.recipe, extra_text_share=0), self._renderer(Assets())).image

    def _general_crops(self, reader: str, words: float, rng: np.random.Generator) -> np.ndarray:
        charset, spans = self.recipe.model.charset_of(reader), pick(rng, _REHEARSED_SPANS)
        scenes = self._general_scenes(rng, crops.span_aspect(charset) * spans, reader == "cjk_reader")
        # The starting model says what is there, so text that has no classes counts too.
        unnamed = (Scene(one.image, [replace(label, text=charset[-1]) for label in one.labels]) for one in scenes)
        return crop_batch(((scene, 3) for scene in unnamed), charset, spans, max(1, round(words / spans)), rng)["crops"]


def _only_cjk(scene: Scene) -> Scene:
    return Scene(scene.image, [label for label in scene.labels if scripts.CJK.search(label.text)])


def _own_crops(scenes: list[Scene], charset: str, words: float, rng: np.random.Generator) -> Batch:
    """At the width of a label drawn at random, with about `words` spans in all."""
    placed = [
        Scene(scene.image, [label for label in scene.labels if label.polygon is not None and not label.ignore])
        for scene in scenes
    ]
    placed = [scene for scene in placed if scene.labels]
    needed = [spans for scene in placed for spans in crops.spans_of(scene.outlines(), crops.span_aspect(charset))]
    spans = int(pick(rng, needed)) if needed else 1
    has_neighbours = len(needed) > 3 * len(placed)
    spans = 2 if spans == 1 and has_neighbours and rng.random() < _PHRASE_SHARE else spans
    wanted = max(1, round(words / spans))
    # Scenes with few words leave room, which a second round fills.
    most = -(-wanted // max(len(placed), 1))
    return crop_batch(((scene, most) for scene in placed * 2), charset, spans, wanted, rng)


def _labelled_cells(view: Scene) -> np.ndarray:
    cells = np.zeros(np.array(view.image.shape[:2]) // CELL, np.uint8)
    for polygon in outlines.to_polygons(outlines.grown(view.outlines(), _AROUND_A_WORD)):
        cv2.fillPoly(cells, [(polygon / CELL).astype(np.int32)], 1)
    return cells.astype(bool)
