import json

import pytest

from spotting import SpotError
from spotting_jobs.recipe_files import load_recipe
from tests.helpers import sign, spot


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos" / "inner").mkdir(parents=True)
    sign({(200, 100): "MARKET"})[0].save(folder / "a[1].jpg")
    (folder / "broken.jpg").write_text("<html>")
    (folder / "notes.txt").touch()
    return folder.parent


def test_read_prints_only_the_text(photos):
    done = spot("read", photos / "inner/a[1].jpg")
    assert (done.returncode, done.stdout, done.stderr) == (0, "MARKET\n", "")


def test_read_gives_a_row_for_every_image_and_exits_1(photos, spotter, tmp_path):
    done = spot("read", photos, photos / "gone.jpg", "--json", "--draw", tmp_path / "drawn")
    good, broken, gone = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1 and "1 other files skipped" in done.stderr
    assert good == spotter.read(photos / "inner/a[1].jpg").to_row()
    assert (broken["error"], gone["error"]) == ("not an image in a known format", "no such file")
    assert [path.name for path in (tmp_path / "drawn").rglob("*.jpg")] == ["a[1].jpg.words.jpg"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("read gone.jpg", "gone.jpg: no such file"),
        (
            "read photos --model glass-slow",
            "glass-slow: not a model folder, nor a shipped model (glass-fast, mango-fast, mango-plate)",
        ),
        ("train glass-slow", "glass-slow: not a recipe file"),
        ("train glass-fast --data photos", "photos: holds no shards"),
        ("score gone out", "gone: no such file or folder"),
        ("prepare yolo photos out", "unknown format 'yolo'"),
        ("inspect gone", "gone: no such folder"),
    ],
)
def test_a_mistake_gets_one_line(photos, command, message):
    done = spot(*command.split(), cwd=photos.parent)
    assert done.returncode == 1 and not done.stdout
    assert done.stderr.count("\n") == 1 and message in done.stderr


def test_recipes_take_changes_and_name_their_faults():
    recipe = load_recipe("glass-fast", ["steps=7", "model.width=0.5", "assets.fonts=/my fonts", "precision=fp32"])
    assert (recipe.steps, recipe.model.width, recipe.assets.fonts, recipe.precision) == (7, 0.5, ("/my fonts",), "fp32")
    faults = {
        "stepz=1": "stepz: no such setting",
        "steps=many": "steps: ",
        "ema=2": "ema must be",
        "steps": "KEY=VALUE",
    }
    for change, message in faults.items():
        with pytest.raises(SpotError, match=message):
            load_recipe("glass-fast", [change])
