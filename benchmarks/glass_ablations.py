"""GLASS's ablations of the fusion and of the angle loss, on a small glass-r50 with an equal number of steps.

    python benchmarks/glass_ablations.py [--only NAME...] [--task plain|cluttered] [--seeds N...] [--steps N]

The plain task is numbers of 2 or 3 digits, 12 to 48 pixels high, at any angle. The cluttered one has them 8 to 64
pixels high, among strokes.
"""

import argparse
import time

from number_task import SHORT, SIDE, SMALL, Task, hmeans

from spotting.inference.torch_engine import TorchEngine
from spotting.models.glass_r50 import GlassR50
from spotting.models.network import load_network
from spotting.options import Options
from spotting_jobs.recipe_files import load_recipe

TASKS = {"plain": Task(), "cluttered": Task(heights=(8, 64), strokes=10)}
ABLATIONS = {name: [f"model.features={name}"] for name in ("global", "local", "concatenated", "fused")}
ABLATIONS["fused-l1"] = ["model.angle_loss=l1"]
BATCH = ["images_per_step=4", "words_per_step=24", "model.crop_side=48"]


def ablate(name: str, task: Task, seed: int, steps: int, diagnoses: bool) -> None:
    began = time.process_time()
    recipe = load_recipe("glass-r50", [*SMALL, *SHORT, *BATCH, *ABLATIONS[name], f"steps={steps}", f"seed={seed}"])
    network = load_network(task.trained(recipe))
    model, engine, scenes = GlassR50(recipe.model), TorchEngine(network), task.test_scenes()
    options = Options(size=SIDE, min_score=0)

    found = [model.predict(engine, scene.image, options) for scene in scenes]
    print(name, hmeans(scenes, found), f"seed {seed}, {time.process_time() - began:.0f} s of CPU")
    print("  within 30 degrees of vertical", hmeans(scenes, found, lambda box: 60 < abs(box.angle) < 120))
    print("  upside down", hmeans(scenes, found, lambda box: abs(box.angle) > 90), flush=True)
    if diagnoses:
        given = [model.predict(engine, one.image, options, [word.polygon for word in one.labels]) for one in scenes]
        print("  from true boxes", hmeans(scenes, given))
        network.recognizer.direction_output = None
        found = [model.predict(engine, scene.image, options) for scene in scenes]
        print("  with the box head's direction alone", hmeans(scenes, found), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--task", choices=TASKS, default="plain")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument(
        "--diagnose", action="store_true", help="also read true boxes, and with the box head's direction"
    )
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.only:
            ablate(name, TASKS[arguments.task], seed, arguments.steps, arguments.diagnose)
