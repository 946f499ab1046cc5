import numpy as np
import pytest

from spotting import RotatedBox
from spotting.data.scenes import Scene
from spotting.training.views import whole_views
from tests.helpers import sign, tiny_recipe


def views_of(kind, image_size, turned_share, count=40):
    """Pairs of views of a picture of SynthText's usual size, whose only black is padding."""
    picture, labels = sign({(300, 225): "MARKET"}, (600, 450))
    scene, rng = Scene(np.asarray(picture).clip(1), labels), np.random.default_rng(0)
    recipe = tiny_recipe(views=kind, image_size=image_size, turned_share=turned_share)
    return [view for _ in range(count) for view in whole_views([scene, scene], rng, recipe)]


def box_of(view):
    return RotatedBox.around(view.labels[0].polygon)


def test_glass_resizes_the_short_side_and_turns_by_quarters():
    views = views_of("glass", 384, 0.5)
    assert {round(box_of(view).angle) for view in views} == {0, 90, 180, -90}
    assert {tuple(sorted(view.image.shape[:2])) for view in views} == {(288, 352), (288, 384)}
    assert np.mean([(view.image == 0).mean() for view in views]) < 0.05


def test_mango_resizes_the_long_side_and_tilts():
    views = views_of("mango", 640, 0)
    angles, widths = [box_of(view).angle for view in views], [view.image.shape[1] for view in views]
    assert -15 <= min(angles) < -12 and 12 < max(angles) <= 15
    assert 256 <= min(widths) < 320 and max(widths) == 640
    assert np.mean([(view.image == 0).mean() for view in views]) < 0.15


@pytest.mark.parametrize("kind", ["glass", "mango"])
def test_labels_follow_the_ink_in_a_batch_of_unlike_shapes(kind):
    signs = [sign({(150, 60): "EXIT"}, (400, 200)), sign({(90, 300): "OPEN"}, (200, 500))]
    scenes, rng = [Scene(255 - np.asarray(picture), labels) for picture, labels in signs], np.random.default_rng(0)
    for _ in range(10):
        first, second = whole_views(scenes, rng, tiny_recipe(views=kind, image_size=512, turned_share=0.5))
        assert first.image.shape == second.image.shape
        for view in (first, second):
            rows, columns = np.nonzero(view.image[..., 0] > 128)
            assert (columns.mean(), rows.mean()) == pytest.approx(box_of(view)[:2], abs=5)
