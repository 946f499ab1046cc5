"""MANGO's two stages on a small mango-r50: with character boxes (equation 7), then without them (equation 8).

    python benchmarks/mango_stages.py [--steps FIRST SECOND] [--seed N]

The task is numbers of 2 or 3 digits, 12 to 48 pixels high, within the paper's 15 degrees of level.
"""

import argparse
import time

from number_task import SHORT, SIDE, SMALL, Task, hmeans

from spotting.inference.torch_engine import TorchEngine
from spotting.models import architecture
from spotting.models.network import load_network
from spotting.options import Options
from spotting_jobs.recipe_files import load_recipe

TASK = Task(tilt=15)
SETTINGS = [*SMALL, *SHORT, "model.grid=16", "images_per_step=4", "words_per_step=48"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, nargs=2, default=[2000, 400])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    stages = {
        "mango-r50-pretrain": [f"steps={arguments.steps[0]}", f"seed={arguments.seed}"],
        "mango-r50": [f"steps={arguments.steps[1]}", f"seed={arguments.seed + 1}", "learning_rate=1e-3"],
    }
    folder, scenes = None, TASK.test_scenes()
    for name, changes in stages.items():
        began = time.process_time()
        folder = TASK.trained(load_recipe(name, [*SETTINGS, *changes]), folder)
        model, engine = architecture(folder.config), TorchEngine(load_network(folder))
        found = [model.predict(engine, scene.image, Options(size=SIDE, min_score=0)) for scene in scenes]
        print(name, hmeans(scenes, found), f"{time.process_time() - began:.0f} s of CPU", flush=True)
