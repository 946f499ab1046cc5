import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from spotting import RotatedBox
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines, resampling
from spotting.geometry.boxes import rotation, transform, translation, upright
from spotting.models import architecture, ctc, sampling
from spotting.models.config import ModelConfig
from spotting.models.dense import layout, targets
from spotting.models.dense.losses import sine_squared
from spotting.models.dense.outlining import find_outlines
from spotting.models.glass_fast.crops import MAX_ASPECT, widths_to_read
from spotting.models.glass_fast.word_batch import sample_words
from spotting.models.layers import InterleavedAttention
from tests.helpers import wrap_angle


def axis(degrees):
    return torch.tensor([math.cos(math.radians(2 * degrees)), math.sin(math.radians(2 * degrees))])


@given(st.floats(-180, 180), st.floats(-180, 180))
def test_angle_loss_is_sine_squared(predicted, true):
    expected = math.sin(math.radians(predicted - true)) ** 2
    assert float(sine_squared(axis(predicted), axis(true))) == pytest.approx(expected, abs=1e-5)


def test_fusion_follows_equations_1_to_3():
    torch.manual_seed(0)
    fusion = InterleavedAttention(channels=8, blocks=2).eval().requires_grad_(False)
    fusion.queries.normal_()
    global_features, local_features = torch.randn(2, 3, 8, 2, 5)
    for word, fused in enumerate(fusion(global_features, local_features)):
        joined = torch.stack(
            [maps[word, channel] for channel in range(8) for maps in (global_features, local_features)]
        )
        blocks = joined.reshape(2, 8, 10)
        summary = torch.cat(
            [block @ (query[:, 0] @ block).softmax(0) for block, query in zip(blocks, fusion.queries, strict=True)]
        )
        expected = joined + fusion.mix(fusion.norm(summary[None, :, None, None]).relu())[0]
        assert torch.allclose(fused, expected, atol=1e-5)


def decoded_from_targets(polygon):
    """What the outline head makes of a detector that gives exactly its targets."""
    scene = Scene(np.zeros((256, 256, 3), np.uint8), [Label("word", polygon)])
    batch = targets.detection_targets([scene] * 80, np.random.default_rng(0))
    _, rows, columns = batch["anchors"].T
    cells = np.zeros((64, 64, layout.FIELDS), np.float32)
    cells[..., layout.CORE] = -9
    cells[rows, columns] = batch["boxes"]
    cells[rows, columns, layout.CORE] = np.where(batch["core"][0, rows, columns] > 100, 9, -9)
    found = find_outlines(cells.reshape(32, 2, 32, 2, -1).swapaxes(1, 2).reshape(32, 32, -1))
    [decoded] = outlines.to_polygons(found.outlines)
    first, second = shapely.Polygon(decoded), shapely.Polygon(polygon)
    return decoded, bool(found.curved[0]), first.intersection(second).area / first.union(second).area


@given(st.floats(-180, 180), st.floats(14, 180), st.floats(14, 40), st.floats(-0.3, 0.3))
def test_straight_words_survive_targets_and_decoding(angle, width, height, slant):
    lean = np.array([[1, slant, 0], [0, 1, 0], [0, 0, 1]])
    polygon = transform(RotatedBox(0, 0, width, height, 0).corners(), translation(129, 127) @ rotation(angle) @ lean)
    decoded, is_curved, overlap = decoded_from_targets(polygon)
    assert overlap > 0.92 and not is_curved
    assert abs(wrap_angle(RotatedBox.around(decoded).angle - angle)) < 2


@given(st.floats(-180, 180), st.floats(1, 2.2), st.sampled_from([-1, 1]))
def test_curved_words_survive_targets_and_decoding(angle, sweep, side):
    along = np.linspace(-sweep / 2, sweep / 2, outlines.RIBS)
    top, bottom = (
        np.stack([r * np.sin(along), -side * r * np.cos(along)], 1) for r in (90 + 12 * side, 90 - 12 * side)
    )
    polygon = transform(np.concatenate([top, bottom[::-1]]), translation(128, 128) @ rotation(angle))
    decoded, is_curved, overlap = decoded_from_targets(polygon)
    assert overlap > 0.8 and is_curved
    assert np.linalg.norm(decoded[0] - polygon[0]) < 10


@pytest.mark.parametrize("box", [(90, 70, 100, 30, 0), (120, 130, 200, 120, 140), (10, 250, 80, 20, -60)])
def test_training_and_reading_cut_the_same_crop(box):
    maps = np.random.default_rng(0).integers(0, 256, (2, 256, 256, 3), np.uint8)
    regions = outlines.from_polygons([RotatedBox(*box).corners(), RotatedBox(50, 50, 40, 10, 5).corners()])
    for owner in (0, 1):
        tensors = sampling.straightened(torch.from_numpy(maps), np.full(2, owner), regions, 32, 128)
        arrays = resampling.straightened(maps[owner], regions, 32, 128)
        assert np.abs(tensors.permute(0, 2, 3, 1).numpy() - arrays).mean() < 1.5


def test_a_level_box_of_crop_size_is_a_plain_slice():
    image = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    region = outlines.from_polygons([RotatedBox(10 + 64, 20 + 16, 128, 32, 0).corners()])
    assert np.array_equal(resampling.straightened(image, region, 32, 128)[0], image[20:52, 10:138])


def test_ctc_doubts_only_what_changes_the_text():
    def confidence(*steps):
        [text], [sure] = ctc.decode(np.array([steps], np.float32), "ab")
        return text, round(float(sure), 3)

    blank, a = (1, 0, 0), (0, 1, 0)
    assert confidence(a, a, blank, a) == ("aa", 1)
    assert confidence((0.6, 0.4, 0), a, blank) == ("a", 1)
    assert confidence(blank, (0, 0.6, 0.4), blank) == ("a", 0.6)
    assert confidence(a, (0.6, 0.4, 0), a) == ("aa", 0.6)
    assert ctc.decode(np.array([[(0, 0.75, 0.25)]]), "aA")[1] == 1


EVERYWHERE = RotatedBox(64, 64, 128, 128, 0).corners()
STRIP = RotatedBox(64, 64, 100, 20, 0).corners()


@pytest.mark.parametrize(
    "labels",
    [[], [Label("###", EVERYWHERE, ignore=True)], *([Label(text, STRIP)] for text in ("x" * 42, "a" * 20, "", "漢字"))],
    ids=["no words", "all ignored", "too long", "repeats", "empty", "outside the charset"],
)
def test_every_weight_gets_a_finite_gradient(labels):
    model, rng = architecture(ModelConfig(width=0.25)), np.random.default_rng(0)
    scenes = [Scene(rng.integers(0, 256, (128, 128, 3), np.uint8), labels)] * 2
    batch = {"images": np.stack([scene.image for scene in scenes]), **model.targets(scenes, rng)}
    network = model.network()
    sum(network({name: torch.from_numpy(part) for name, part in batch.items()}, 4, rng).values()).backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize(("narrow_aspect", "widths"), [(0, {128}), (3, {64, 128})])
def test_short_words_are_learned_and_read_at_the_same_widths(narrow_aspect, widths):
    labels = [Label("to", upright((10, 10), (50, 30))), Label("Station", upright((10, 60), (120, 80)))]
    model, rng = architecture(config := ModelConfig()), np.random.default_rng(0)
    targets = model.targets([Scene(np.zeros((128, 128, 3), np.uint8), labels)], rng)
    batch = {name: torch.from_numpy(part) for name, part in targets.items()}
    samples = sample_words(batch, "words", config.charset, 16, rng, narrow_aspect > 0)
    regions = outlines.from_polygons([label.polygon for label in labels])
    assert {sample.width for sample in samples} == set(widths_to_read(regions, MAX_ASPECT, narrow_aspect)) == widths
