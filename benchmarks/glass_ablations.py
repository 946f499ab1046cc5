"""GLASS's ablations of the fusion and of the angle loss, on a small glass-r50 with an equal number of steps.

    python benchmarks/glass_ablations.py [--steps N] [--only NAME...]

The task is small enough for a CPU: numbers of 2 or 3 digits, 12 to 48 pixels high, at any angle, with noise.
"""

import argparse
import tempfile
from itertools import count

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.evaluation.metrics import Tally, tally
from spotting.geometry.boxes import rotation, scaling, translation, upright
from spotting.geometry.resampling import warp
from spotting.inference.torch_engine import TorchEngine
from spotting.models.folder import ModelFolder
from spotting.models.glass_r50 import GlassR50
from spotting.models.network import load_network
from spotting.options import Options
from spotting.synth.chance import log_uniform
from spotting.training.loop import train
from spotting.training.run import Run
from spotting_jobs.recipe_files import load_recipe

SIDE, IMAGES, FONT = 128, 4, ImageFont.load_default(48)
SMALL = [
    "model.width=0.125",
    'model.charset="0123456789"',
    "model.max_length=3",
    f"images_per_step={IMAGES}",
    "words_per_step=12",
]
SHORT = ["optimizer=muon", "learning_rate=4e-3", "drops=[]", "warmup_share=0.02", "decay_share=0.6", "rendered_share=1"]
ABLATIONS = {name: [f"model.features={name}"] for name in ("global", "local", "concatenated", "fused")}
ABLATIONS["fused-l1"] = ["model.angle_loss=l1"]


def scene(rng: np.random.Generator) -> Scene:
    """Up to three numbers that do not touch."""
    ink, taken, labels = np.zeros((SIDE, SIDE), np.uint8), np.zeros((SIDE, SIDE), np.uint8), []
    for _ in range(6):
        text = "".join(map(str, rng.integers(10, size=rng.integers(2, 4))))
        sheet = Image.new("L", (width := round(FONT.getlength(text)) + 8, 48))
        ImageDraw.Draw(sheet).text((width / 2, 24), text, 255, FONT, "mm")
        scale = log_uniform(rng, 12, 48) / 48
        matrix = translation(*rng.uniform(24, SIDE - 24, 2)) @ rotation(rng.uniform(-180, 180)) @ scaling(scale, scale)
        label = Label(text, upright((0, 0), sheet.size)).mapped(matrix := matrix @ translation(-width / 2, -24))
        place = cv2.fillPoly(np.zeros_like(taken), [label.polygon.astype(np.int32)], 1)
        if len(labels) < 3 and 0 < label.polygon.min() < label.polygon.max() < SIDE and not (place & taken).any():
            ink, taken, labels = (
                ink | warp(np.asarray(sheet), matrix, scale, (SIDE, SIDE)),
                taken | place,
                [*labels, label],
            )
    return Scene((200 - 0.6 * ink[..., None] + rng.normal(0, 8, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8), labels)


class Silent:
    def progress(self, *_: object) -> None:
        pass

    validated = progress


def ablate(name: str, steps: int) -> None:
    recipe = load_recipe("glass-r50", [*SMALL, *SHORT, *ABLATIONS[name], f"steps={steps}"])
    model = GlassR50(recipe.model)

    def batches(first: int):
        for step in count(first):
            rng = np.random.default_rng([1, step])
            scenes = [scene(rng) for _ in range(IMAGES)]
            yield {"images": np.stack([one.image for one in scenes]), **model.targets(scenes, rng)}

    with tempfile.TemporaryDirectory() as storage:
        train(run := Run.open(recipe, [], None, None, storage), batches, Silent(), torch.device("cpu"))
        engine, seconds = TorchEngine(load_network(ModelFolder.find(run.model))), run.notes()["seconds"]
    found, given = Tally(), Tally()
    for one in (scene(np.random.default_rng([2, number])) for number in range(300)):
        words = model.predict(engine, one.image, Options(size=SIDE, min_score=0))
        found += tally(one.labels, [word.to_row() for word in words])
        words = model.predict(engine, one.image, Options(size=SIDE), [label.polygon for label in one.labels])
        given += tally(one.labels, [word.to_row() for word in words])
    figures = {task: row["hmean"] for task, row in found.scores().items()}
    print(
        name,
        figures,
        f"from true boxes {given.scores()['end_to_end']['recall']}, {given.truths} words, {seconds:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    options = parser.parse_args()
    for name in options.only:
        ablate(name, options.steps)
