from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from spotting import RotatedBox
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.evaluation.metrics import tally
from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.geometry.resampling import coverage
from spotting.inference.torch_engine import TorchEngine
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.mango_r50 import centre_lines, network
from spotting.models.mango_r50.attention import MaskAttention, with_coordinates
from spotting.options import Options
from spotting.training.state import TrainingState
from tests.helpers import sign, tiny_recipe, wrap_angle

CONFIG = ModelConfig(architecture="mango-r50", width=0.03, max_length=3, grid=8)


def targets_of(*polygons, size=(256, 256)):
    scene = Scene(np.zeros((size[1], size[0], 3), np.uint8), [Label("ab", polygon) for polygon in polygons])
    return architecture(CONFIG).targets([scene], np.random.default_rng(0))


def found_from_targets(polygon):
    [line] = centre_lines.find(torch.logit(torch.tensor(targets_of(polygon)["core"][0] / 255), 1e-4).numpy())
    return line


def iou(outline, polygon):
    first, second = shapely.Polygon(outlines.to_polygons(outline[None])[0]), shapely.Polygon(polygon)
    return first.intersection(second).area / first.union(second).area


def test_the_coordinate_channels_run_from_corner_to_corner():
    placed = with_coordinates(torch.zeros(2, 1, 3, 5))
    assert placed[1, 1:, 0, 0].tolist() == [-1, -1] and placed[0, 1:, 1, 4].tolist() == [1, 0]


def test_equations_1_3_4_and_6():
    torch.manual_seed(0)
    attention = MaskAttention(CONFIG, 8)
    attention.kernel_output.weight.data.normal_()
    branches, cells = attention.branches(torch.randn(2, 8, 6, 10)), torch.tensor([[9, 63], [0, 9]])
    attended = attention(branches, cells)
    for image, slot in np.ndindex(2, 2):
        kernels = attention.kernel_output(branches.grid[image, cells[image, slot]]).view(4, 8, 1, 1)
        instance, *characters = F.conv2d(branches.keys[image], kernels).sigmoid()
        masks = [instance * mask for mask in characters]
        means = [(mask * branches.values[image]).sum((1, 2)) / (mask.sum() + 1) for mask in masks]
        assert torch.allclose(attended.instance[image, slot], instance, atol=1e-5)
        assert torch.allclose(attended.characters[image, slot], torch.stack(masks), atol=1e-5)
        assert torch.allclose(attended.sequence[image, slot], torch.stack(means), atol=1e-5)


def test_training_and_reading_give_a_word_the_same_cells():
    # The grid's cells are 32 x 16, and the word's centre line lies in the second row, in columns 2 and 3.
    word = upright((58, 14), (134, 34))
    targets = targets_of(word, size=(256, 128))
    [line] = centre_lines.find(targets["core"][0] - 127.5)
    cells, ratios = line.cells(8, 256, 128)
    assert sorted(targets["words.cells"][0]) == [10] * 4 + [11] * 4 and cells.tolist() == [10, 11]
    assert ratios == pytest.approx([0.5, 0.5], abs=0.05)


@given(st.floats(1.5, 4), st.floats(16, 50), st.floats(-180, 180))
def test_a_centre_line_grows_back_into_its_word(aspect, height, angle):
    word = RotatedBox(128, 128, aspect * height, height, angle).corners()
    line = found_from_targets(word)
    assert abs(wrap_angle(2 * (line.surroundings().angle - angle))) < 20
    assert iou(line.outline(line.surroundings().angle)[0], word) > 0.65


def test_a_curved_centre_line_gives_a_curved_word():
    turns = np.exp(1j * np.radians(np.linspace(-130, -50, 9)))
    arch = np.concatenate([140 * turns, 116 * turns[::-1]]) + 128 + 200j
    polygon = np.stack([arch.real, arch.imag], 1)
    outline, is_curved = found_from_targets(polygon).outline(0)
    assert is_curved and iou(outline, polygon) > 0.7


@pytest.mark.parametrize(
    ("places", "turn"), [([(1, 0), (1, 5)], 0), ([(1, 5), (1, 0)], 180), ([(0, 2), (2, 2)], -90), ([(0, 5)], 0)]
)
def test_a_word_reads_from_its_first_characters_attention_to_its_last(places, turn):
    masks = np.zeros((len(places), 3, 6))
    for mask, place in zip(masks, places, strict=True):
        mask[place] = 1
    assert centre_lines.reading_angle(masks, RotatedBox(50, 50, 60, 30, 10)) == 10 + turn


@given(st.floats(3, 12), st.floats(3, 12), st.floats(-180, 180))
def test_quad_masks_agree_with_opencv(width, height, angle):
    quad = RotatedBox(12, 10, width, height, angle).corners()
    masks = network.quad_masks(torch.tensor(np.array([quad, quad * np.nan])), 20, 24).numpy()
    assert np.abs(masks[0] - coverage(quad, 24, 20)).max() < 0.45 and not masks[1].any()
    assert masks[0].sum() == pytest.approx(width * height, rel=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (40, 120)])
def test_a_crop_is_one_word_however_many_cells_are_read_at_once(shape, monkeypatch):
    torch.manual_seed(0)
    model, image = architecture(CONFIG), np.random.default_rng(0).integers(0, 255, (*shape, 3), np.uint8)
    engine = TorchEngine(own := model.network())
    own.decoder.class_output.bias.data[40] = 4
    [together] = model.predict(engine, image, Options(cropped=True, min_score=0))
    monkeypatch.setattr(network, "_MASK_ELEMENTS", 1)
    [apart] = model.predict(engine, image, Options(cropped=True, min_score=0))
    assert together.box == pytest.approx((shape[1] / 2, shape[0] / 2, shape[1], shape[0], 0), abs=0.01)
    assert apart.score == pytest.approx(together.score, abs=1e-3) and len(apart.attention.masks) == 3
    assert apart.attention.masks == pytest.approx(together.attention.masks, abs=1e-5)


@pytest.mark.long
def test_it_learns_two_images_by_heart_and_keeps_them_without_character_boxes():
    config = ModelConfig(architecture="mango-r50", width=0.125, charset="ABCDE", max_length=4, grid=8)
    texts = [["ABC", "DE"], ["EB", "CADD"]]
    signs = [sign({(30, 16): first, (34, 46): second}, (64, 64), 18) for first, second in texts]
    torch.manual_seed(0)
    model, rng = architecture(config), np.random.default_rng(0)
    state = TrainingState(model.network(), tiny_recipe(model=config, ema=0.9), torch.device("cpu"))
    for has_chars, steps, rate in ((True, 150, 4e-3), (False, 40, 1e-3)):
        scenes = [
            Scene(np.array(picture), [label if has_chars else replace(label, chars=None) for label in labels])
            for picture, labels in signs
        ]
        for _ in range(steps):
            batch = model.targets(scenes, rng) | {"images": np.stack([scene.image for scene in scenes])}
            sum(state.network({key: torch.as_tensor(part) for key, part in batch.items()}, 8, rng).values()).backward()
            state.update(rate)
        for scene in scenes:
            words = model.predict(TorchEngine(state.average), scene.image, Options(size=64, min_score=0.3))
            assert tally(scene.labels, [word.to_row() for word in words]).scores()["end_to_end"]["hmean"] == 100
