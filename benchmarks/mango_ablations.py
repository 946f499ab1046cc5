"""How the grid and the vote change mango-fast's end-to-end H-mean on validation rows.

python benchmarks/mango_ablations.py SHARDS
"""

import sys
from dataclasses import replace

from spotting import Spotter
from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.evaluation.metrics import Tally, tally
from spotting.inference.graph_engine import GraphEngine
from spotting.models.folder import ModelFolder
from spotting.models.mango import reading

folder = ModelFolder.find("mango-fast")
engine, scenes = GraphEngine(folder, 2, 2), list(map(Scene.from_row, Shards.open(sys.argv[1]).validation_rows()))
for grid, votes in ((60, 3), (60, 1), (60, 8), (20, 3), (120, 3)):
    spotter = Spotter(replace(folder.config, grid=grid), "ablation", lambda _: engine, 2)
    reading.VOTES = votes
    results = zip(scenes, spotter.read_many(scene.image for scene in scenes), strict=True)
    counts = sum((tally(scene.labels, result.to_row()["words"]) for scene, result in results), Tally())
    print(f"S = {grid}, {votes} votes: {counts.scores()['end_to_end']['hmean']:.1f}")
