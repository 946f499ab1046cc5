"""A task small enough for a CPU, on which a full-size model at an eighth of the width learns from random weights."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.evaluation.metrics import Tally, tally
from spotting.geometry.boxes import RotatedBox, rotation, scaling, translation, upright
from spotting.geometry.resampling import warp
from spotting.models import Batch, architecture
from spotting.models.folder import ModelFolder
from spotting.results import Word
from spotting.synth.chance import log_uniform
from spotting.training.loop import train
from spotting.training.recipe import Recipe
from spotting.training.run import Run

SIDE, FONT, TEST_IMAGES = 128, ImageFont.load_default(48), 300
SMALL = ["model.width=0.125", 'model.charset="0123456789"', "model.max_length=3", "rendered_share=1", 'pretrained=""']
SHORT = ["optimizer=muon", "learning_rate=8e-3", "drops=[]", "warmup_share=0.02", "decay_share=0.6"]


@dataclass(frozen=True)
class Task:
    """Numbers of 2 or 3 digits, with noise."""

    heights: tuple[int, int] = (12, 48)
    tilt: float = 180  # degrees either way
    strokes: int = 0  # of clutter, in the digits' own ink

    def scene(self, rng: np.random.Generator) -> Scene:
        """Up to three numbers that do not touch."""
        ink, taken, labels = np.zeros((SIDE, SIDE), np.uint8), np.zeros((SIDE, SIDE), np.uint8), []
        for _ in range(6):
            sheet, label = _number("".join(map(str, rng.integers(10, size=rng.integers(2, 4)))))
            scale = log_uniform(rng, *self.heights) / sheet.height
            place = translation(*rng.uniform(24, SIDE - 24, 2)) @ rotation(rng.uniform(-self.tilt, self.tilt))
            matrix = place @ scaling(scale, scale) @ translation(-sheet.width / 2, -sheet.height / 2)
            label = label.mapped(matrix)
            area = cv2.fillPoly(np.zeros_like(taken), [label.polygon.astype(np.int32)], 1)
            if len(labels) < 3 and 0 < label.polygon.min() < label.polygon.max() < SIDE and not (area & taken).any():
                ink |= warp(np.asarray(sheet), matrix, scale, (SIDE, SIDE))
                taken |= area
                labels.append(label)
        for _ in range(self.strokes):
            start = rng.integers(SIDE, size=2)
            end = start + rng.integers(-20, 21, 2)
            cv2.line(ink, start.tolist(), end.tolist(), int(rng.integers(100, 256)), 1, cv2.LINE_AA)
        image = 200 - 0.6 * ink[..., None] + rng.normal(0, 8, (SIDE, SIDE, 3))
        return Scene(image.clip(0, 255).astype(np.uint8), labels)

    def test_scenes(self) -> list[Scene]:
        return [self.scene(np.random.default_rng([2, number])) for number in range(TEST_IMAGES)]

    def trained(self, recipe: Recipe, start: ModelFolder | None = None) -> ModelFolder:
        """Every step has new scenes."""
        model = architecture(recipe.model)

        def batches(first: int) -> Iterator[Batch]:
            for step in count(first):
                rng = np.random.default_rng([1, step, recipe.seed])
                scenes = [self.scene(rng) for _ in range(recipe.images_per_step)]
                if recipe.labels == "words":
                    scenes = [Scene(one.image, [replace(word, chars=None) for word in one.labels]) for one in scenes]
                yield {"images": np.stack([one.image for one in scenes]), **model.targets(scenes, rng)}

        with tempfile.TemporaryDirectory() as storage:
            train(run := Run.open(recipe, [], start, None, storage), batches, Silent(), torch.device("cpu"))
            return ModelFolder.from_files(ModelFolder.find(run.model).contents())


@cache
def _number(text: str) -> tuple[Image.Image, Label]:
    sheet = Image.new("L", (round(FONT.getlength(text)) + 8, 48))
    ImageDraw.Draw(sheet).text((sheet.width / 2, 24), text, 255, FONT, "mm")
    edges = [4 + FONT.getlength(text[:end]) for end in range(len(text) + 1)]
    chars = upright([(x, 0) for x in edges[:-1]], [(x, 48) for x in edges[1:]])
    return sheet, Label(text, upright((0, 0), sheet.size), chars=chars)


class Silent:
    def progress(self, *_: object) -> None:
        pass

    validated = progress


def hmeans(
    scenes: list[Scene], readings: list[list[Word]], counts: Callable[[RotatedBox], bool] = lambda _: True
) -> dict[str, float]:
    """The H-mean of each task, over the words whose true box `counts`."""
    total = Tally()
    for scene, words in zip(scenes, readings, strict=True):
        labels = [replace(label, ignore=not counts(RotatedBox.around(label.polygon))) for label in scene.labels]
        total += tally(labels, [word.to_row() for word in words])
    return {task: row["hmean"] for task, row in total.scores().items()}
