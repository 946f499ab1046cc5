"""spot demo."""

import time
from pathlib import Path

from spotting_jobs.commands.evaluation import print_figures
from spotting_jobs.commands.training import run_training
from spotting_jobs.terminal import image_progress, note

_SCENES = {"train": 96, "val": 16, "test": 24}


def demo() -> None:
    """Go the whole way in miniature: render, prepare, fine-tune, evaluate, register and score."""
    from spotting.data.shards import Shards
    from spotting.io import drawing, files
    from spotting.training.run import Run
    from spotting_jobs.recipe_files import load_recipe
    from spotting_pipelines.datasets.inspect import sample_picture
    from spotting_pipelines.datasets.prepare import prepare
    from spotting_pipelines.evaluation.evaluate import evaluate
    from spotting_pipelines.scoring.score import score
    from spotting_pipelines.tracking.registry import find_model
    from spotting_pipelines.tracking.tracking import shown_uri

    began = time.monotonic()
    folder = files.home() / "demo" / time.strftime("%Y%m%d-%H%M%S")
    dataset, shards, results, pictures = (str(folder / name) for name in ("dataset", "shards", "results", "pictures"))

    note(f"1/5 Rendering {sum(_SCENES.values())} scenes, with ICDAR label files")
    _render_dataset(Path(dataset))
    note("2/5 Preparing shards on Ray Data")
    prepare("icdar", dataset, shards)
    drawing.save(sample_picture(Shards.open(shards), 6), f"{pictures}/labels.jpg")
    note("3/5 Fine-tuning glass-fast on Ray Train, and registering it")
    run = Run.open(load_recipe("demo"), [shards], find_model("glass-fast"), f"demo-{folder.name}", str(files.home()))
    model = run_training(run, workers=1)
    assert model is not None
    note(f"4/5 Evaluating {model}")
    print_figures(evaluate(shards, model))
    note(f"5/5 Scoring a small lake with {model}")
    with image_progress("Scoring") as progress:
        scored = score(f"{dataset}/test", results, model, progress=progress)
    _draw_results(results, f"{pictures}/results.jpg")

    print(f"\nRead {scored.words:,} words in {scored.images} images. The demo took {time.monotonic() - began:.0f} s.")
    print(f"Pictures: {pictures}\nResults:  {results}\nModel:    {model}")
    print(f"MLflow:   {shown_uri()} (`spot ui` opens it)")


def _render_dataset(folder: Path) -> None:
    import numpy as np

    from spotting import RotatedBox
    from spotting.io import images
    from spotting.synth.renderer import Renderer

    renderer, rng = Renderer(), np.random.default_rng(0)
    for split, count in _SCENES.items():
        (folder / split).mkdir(parents=True)
        for number in range(count):
            scene, lines = renderer.render(rng, 640, 480).with_cut_words_ignored(), []
            for label in scene.labels:
                assert label.polygon is not None
                quad = label.polygon if len(label.polygon) == 4 else RotatedBox.around(label.polygon).corners()
                lines.append(",".join([*(f"{v:.0f}" for v in quad.flat), "###" if label.ignore else label.text]) + "\n")
            (folder / split / f"img_{number}.jpg").write_bytes(images.encode(scene.image))
            (folder / split / f"gt_img_{number}.txt").write_text("".join(lines), "utf-8")


def _draw_results(results: str, picture: str) -> None:
    import pyarrow.parquet as pq

    from spotting import Word
    from spotting.io import drawing, images

    drawn = [
        drawing.draw(images.decode(images.fetch(row["path"])), map(Word.from_row, row["words"]))
        for row in pq.read_table(results).slice(0, 6).to_pylist()
    ]
    drawing.save(drawing.contact_sheet(drawn), picture)
