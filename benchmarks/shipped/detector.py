"""Teaches glass-fast's detector pages, tables and other scripts on one CPU core, keeping what it knows of photographs.

    python benchmarks/shipped/detector.py START OUT MINUTES ICDAR RECEIPTS PLATES

Labelled views teach it. On further views of ICDAR it follows the starting detector, and on all views it keeps the
global features that the reader depends on. Assets are those of the recipe `glass-fast-gpu`.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import torch

from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.models.dense.targets import detection_targets
from spotting.models.folder import ModelFolder
from spotting.models.network import fold_norms, load_network, placed, save_network
from spotting.synth.renderer import Renderer
from spotting.training.batches import augmented_view
from spotting.training.distillation import Distillation
from spotting.training.state import TrainingState
from spotting_jobs.recipe_files import load_recipe

LANGUAGES = {"english": 10, "central": 1, "vietnamese": 1, "cyrillic": 1, "simplified": 4, "japanese": 2}
LANGUAGES |= {"korean": 2, "unread": 2}
SIZE, PAGES, SIGNS, REAL, FOLLOWED = 320, 2, 1, 4, 1  # views in a step
REAL_ODDS = (0.72, 0.14, 0.14)

start, out, minutes, *data = sys.argv[1:]
began, rng, cpu = time.monotonic(), np.random.default_rng(1), torch.device("cpu")
words = [f"assets/words/{name}" for name, times in LANGUAGES.items() for _ in range(times)]
recipe = load_recipe("glass-fast-gpu", [f"assets.words={words}", "assets.fonts=assets/print-fonts"])
recipe = replace(recipe, learns="detector", image_size=SIZE, turned_share=0.25, extra_text_share=0.2)
recipe = replace(recipe, learning_rate=2.5e-4, weight_decay=0.0, ema=0.995)
renderer, real = Renderer(recipe.assets, recipe.turned_share), [Shards.open(one).for_training() for one in data]
folder = ModelFolder.find(start)
state = TrainingState(load_network(folder), recipe, cpu, fixed_norms=True)
objective = Distillation(state.network, placed(fold_norms(load_network(folder)), cpu), (), literal_labels=True)


def real_views(source: int, count: int) -> list[Scene]:
    return [augmented_view(Scene.from_row(row), rng, recipe, renderer) for row in real[source].draw(rng, count)]


while (progress := (time.monotonic() - began) / 60 / float(minutes)) < 1:
    labelled = [renderer.render_page(rng, SIZE, SIZE) for _ in range(PAGES)]
    labelled += [renderer.render_signs(rng, SIZE, SIZE) for _ in range(SIGNS)]
    for source, count in enumerate(rng.multinomial(REAL, REAL_ODDS).tolist()):
        labelled += real_views(source, count)
    images = np.stack([scene.image for scene in (*labelled, *real_views(0, FOLLOWED))])
    batch = {"images": images, **detection_targets(labelled, rng)}
    losses = objective({name: torch.from_numpy(part) for name, part in batch.items()}, 0, rng)
    sum(losses.values()).backward()
    state.update(recipe.learning_rate_at(progress))
    if state.step % 100 == 0:
        print(
            f"{progress:.0%}, step {state.step}:", *(f"{name} {loss:.3f}" for name, loss in losses.items()), flush=True
        )
        save_network(state.average, folder.config).copy_to(out)
save_network(state.average, folder.config).copy_to(out)
