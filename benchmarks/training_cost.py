"""The arithmetic in each full-size recipe, counted by PyTorch on tensors that hold no data.

    python benchmarks/training_cost.py

Training counts as three forward passes. Only convolutions and matrix products count, at the mean size of the views
of a 4:3 image, on 8 workers. The LSTMs and the decoders are left out: they are under 2% of it.
"""

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from spotting.data.scenes import Scene
from spotting.models import architecture
from spotting.training.recipe import Recipe
from spotting.training.views import whole_views
from spotting_jobs.recipe_files import load_recipe

WORKERS, SAMPLED_PROPOSALS = 8, 300


def mean_side(recipe: Recipe) -> int:
    """That of a square with the views' mean area."""
    scene, rng = Scene(np.zeros((450, 600, 3), np.uint8), []), np.random.default_rng(0)
    return round(np.mean([whole_views([scene], rng, recipe)[0].image.size / 3 for _ in range(100)]) ** 0.5)


def forward_flops(recipe: Recipe, side: int) -> int:
    """For one image."""
    words = recipe.words_per_step // recipe.images_per_step
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network, images = architecture(recipe.model).network(), torch.empty(1, side, side, 3)
        if recipe.model.architecture == "mango-r50":
            _, features = network.detector(images)
            network.attention(network.attention.branches(features), torch.empty(1, words, dtype=torch.long))
        else:
            levels = network.backbone(images)
            network.proposer(levels)
            network.box_head.hidden(torch.empty(SAMPLED_PROPOSALS, 256 * 7 * 7))
            network.mask_head(torch.empty(words, 256, 14, 14))
            network.recognizer.global_map(levels)
            local = network.recognizer.local(torch.empty(words, 3, 128, 128))
            network.recognizer.encoder(network.recognizer.fusion(local, local))
    return counter.get_total_flops()


if __name__ == "__main__":
    for name in ("glass-r50-pretrain", "glass-r50", "glass-r50-textocr", "mango-r50-pretrain", "mango-r50"):
        recipe = load_recipe(name)
        side, images = mean_side(recipe), recipe.steps * recipe.images_per_step * WORKERS
        each = 3 * forward_flops(recipe, side) / 1e12
        print(f"{name}: {images / 1e6:.1f} M images of {side**2 / 1e6:.2f} megapixels, {each:.2f} TFLOP each")
