"""GLASS's ablations, each on the one branch that it changes. That costs less than glass_ablations.py.

    python benchmarks/glass_branches.py features|angles [--seeds N...] [--steps N]

`features` trains the recogniser on true boxes, as in the paper's table 6. `angles` trains the detector alone. The
task is the cluttered one.
"""

import argparse
import time

import numpy as np
import torch
from glass_ablations import BATCH, TASKS
from number_task import SHORT, SIDE, SMALL, hmeans

from spotting.data.scenes import Scene
from spotting.geometry.boxes import RotatedBox
from spotting.inference.torch_engine import TorchEngine
from spotting.models.folder import ModelFolder
from spotting.models.glass_r50 import GlassR50, rotated
from spotting.models.network import load_network
from spotting.options import Options
from spotting_jobs.recipe_files import load_recipe

TASK, TEST_IMAGES = TASKS["cluttered"], 150
READER = ["model.true_boxes=true", 'frozen=["proposer", "box_head", "mask_head"]', "words_per_step=16"]
FEATURES = {name: [*READER, f"model.features={name}"] for name in ("global", "local", "concatenated", "fused")}
FEATURES["local"].append('frozen=["proposer", "box_head", "mask_head", "backbone"]')
ANGLES = {name: ['frozen=["mask_head", "recognizer"]', f"model.angle_loss={name}"] for name in ("sine-squared", "l1")}


def reading_scores(folder: ModelFolder, scenes: list[Scene]) -> dict[str, float]:
    """The share of true boxes that are read right."""
    model, engine, options = GlassR50(folder.config), TorchEngine(load_network(folder)), Options(size=SIDE, min_score=0)
    read = [model.predict(engine, one.image, options, [word.polygon for word in one.labels]) for one in scenes]
    return {"read": hmeans(scenes, read)["end_to_end"]}


def angle_scores(folder: ModelFolder, scenes: list[Scene]) -> dict[str, float]:
    """Of the words within 30 degrees of vertical: the share found at IoU 0.5, and their median error, either way up."""
    engine, errors, steep = TorchEngine(load_network(folder)), [], 0
    for scene in scenes:
        truths = torch.tensor([RotatedBox.around(word.polygon) for word in scene.labels]).float().reshape(-1, 5)
        truths = truths[truths[:, 4].deg2rad().cos().abs() < 0.5]
        if len(truths):
            boxes = torch.as_tensor(engine.run("read", scene.image[None])[0])
            overlap, nearest, _ = rotated.best_matches(truths, boxes)
            turns = truths[overlap >= 0.5, 4] - boxes[nearest[overlap >= 0.5], 4]
            errors += ((turns + 90) % 180 - 90).abs().tolist()
            steep += len(truths)
    return {"found": round(100 * len(errors) / steep, 1), "degrees": round(float(np.median(errors)), 1), "of": steep}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("branch", choices=["features", "angles"])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    variants, scores = (FEATURES, reading_scores) if arguments.branch == "features" else (ANGLES, angle_scores)
    scenes = TASK.test_scenes()[:TEST_IMAGES]
    for seed in arguments.seeds:
        for name, changes in variants.items():
            began = time.process_time()
            settings = [*SMALL, *SHORT, *BATCH, *changes, f"steps={arguments.steps}", f"seed={seed}"]
            figures = scores(TASK.trained(load_recipe("glass-r50", settings)), scenes)
            print(name, figures, f"seed {seed}, {time.process_time() - began:.0f} s of CPU", flush=True)
