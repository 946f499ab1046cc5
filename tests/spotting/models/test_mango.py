from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from spotting import RotatedBox
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.mango import grid, heads, losses, plate
from spotting.models.mango.plate_network import unguided
from spotting.models.mango.windows import Windows
from spotting.training.batches import make_batch
from tests.helpers import sign, tiny_recipe

CELL = np.array([16.0, 12.0])
boxes = st.builds(
    RotatedBox, st.floats(90, 110), st.floats(90, 110), st.floats(4, 120), st.floats(3, 20), st.floats(-180, 180)
)


def regions(*corners):
    return outlines.from_polygons([upright(low, high) for low, high in corners])


@given(boxes)
def test_equation_2_agrees_with_shapely(box):
    word = shapely.Polygon(box.corners())
    _, places, ratios = grid.occupation(outlines.from_polygons([box.corners()]), CELL)
    for place, ratio in zip(places, ratios, strict=True):
        cell = shapely.box(*place * CELL, *(place + 1) * CELL)
        assert ratio == pytest.approx(cell.intersection(word).area / min(cell.area, word.area), abs=0.13)


def test_equation_6_keeps_occupied_cells_and_gives_each_to_one_word():
    # The first word has 1, 1 and 0.25 of three cells, the second 0.75 of that last one.
    cells = grid.occupied(regions(((0, 0), (36, 12)), ((36, 0), (52, 12))), CELL, 3)
    assert cells.ratios == pytest.approx(np.array([[1, 1, 0], [0.75, 0, 0]]), abs=0.03)
    assert sorted(cells.centres[0, :2].tolist()) == [[8, 6], [24, 6]] and cells.centres[1, 0].tolist() == [40, 6]


def test_a_word_that_loses_every_cell_keeps_its_best():
    assert (grid.occupied(regions(((1, 1), (6, 5)), ((8, 1), (14, 5))), CELL, 2).ratios[:, 0] == 1).all()


def test_equation_1_is_a_dynamic_convolution():
    kernels, features = torch.randn(2, 3, 8), torch.randn(2, 4, 5, 8)
    expected = [F.conv2d(x.permute(2, 0, 1), own[..., None, None]) for own, x in zip(kernels, features, strict=True)]
    assert torch.allclose(heads.instance_logits(kernels, features), torch.stack(expected), atol=1e-5)


def test_equation_4_sums_features_under_each_mask():
    masks = torch.tensor([[[[1.0, 0.0]], [[0.5, 0.5]]]])
    assert heads.pooled(masks, torch.tensor([[[[2.0, 4.0], [6.0, 0.0]]]])).tolist() == [[[2, 4], [4, 2]]]


def test_equations_3_and_5_in_the_first_full_size_form():
    reader = heads.Reader(ModelConfig(architecture="mango-r50", max_length=5), 16)
    windows, planes, cells = torch.randn(1, 4, 6, 16), torch.ones(1, 4, 6, 2), torch.randn(1, 1, 16)
    attended = reader.attend(windows, planes, cells)
    joined = torch.cat([attended.instance[None], reader.keys(windows).relu().permute(0, 3, 1, 2)], 1)
    assert torch.allclose(attended.characters, reader.mask_output(reader.first(joined).relu()).sigmoid(), atol=1e-6)
    assert (reader.lstm.num_layers, reader.lstm.bidirectional) == (2, True)
    expected = reader.class_output(reader.lstm(reader.norm(attended.sequence))[0]).softmax(2)
    assert expected.shape == (1, 5, 96) and torch.allclose(reader(windows, planes, cells)[0][0], expected)


def test_counting_gives_each_character_its_columns():
    shares = heads.slot_shares(torch.tensor([[0.5, 0.5, 0.0, 2.0]]), torch.tensor([3.0]), 4)[0]
    assert shares.numpy() == pytest.approx(np.array([[1, 1, 0, 0], [0, 0, 0, 0.5], [0, 0, 0, 0.5], [0] * 4]), abs=0.04)


@pytest.mark.parametrize("name", ["mango-r50", "mango-fast"])
def test_a_word_reads_the_same_however_its_window_is_padded(name):
    reader = heads.Reader(ModelConfig(architecture=name), 16)
    windows, planes, cells = torch.randn(1, 6, 20, 16), torch.ones(1, 6, 20, 2), torch.randn(1, 2, 16)
    planes[:, 4:], planes[:, :, 12:] = 0, 0
    tight = reader(windows[:, :4, :12], planes[:, :4, :12], cells)[0]
    assert torch.allclose(reader(windows, planes, cells)[0], tight, atol=1e-5)


def test_dice_on_a_worked_value():
    predicted, true = torch.tensor([[1.0, 0.5, 0.0]]), torch.tensor([[1.0, 1.0, 1.0]])
    assert float(losses.dice(predicted, true)) == pytest.approx(1 - (2 * 1.5 + 1) / (1.25 + 3 + 1))


@pytest.mark.parametrize("name", ["mango-r50", "mango-fast"])
def test_equation_7_trains_the_attentions_and_equation_8_does_not(name):
    config, (picture, [label]) = ModelConfig(architecture=name, width=0.125), sign({(64, 64): "AB"}, (128, 128))

    def losses_of(label):
        rng = np.random.default_rng(0)
        batch = architecture(config).targets([Scene(np.asarray(picture), [label])], rng) | {
            "images": np.array([picture])
        }
        return architecture(config).network()({key: torch.as_tensor(part) for key, part in batch.items()}, 4, rng)

    first, second = losses_of(label), losses_of(replace(label, chars=None))
    line = "centre_line" if name == "mango-r50" else "core"
    assert all(first[key] > 0 for key in (line, "instance", "characters", "text"))
    assert second[line] > 0 and second["text"] > 0 and second["instance"] == second["characters"] == 0


def test_equation_9_weighs_each_cell_by_its_occupation():
    # One cell is sure of "b", two lean to "a": the ratios decide.
    probabilities = np.array([[[[0, 0.1, 0.9], [1, 0, 0]], [[0, 0.7, 0.3], [1, 0, 0]], [[0, 0.7, 0.3], [1, 0, 0]]]])
    assert grid.vote(probabilities, np.array([[1.0, 0.5, 0.5]]), "ab") == (["b"], pytest.approx([0.6]))
    assert grid.vote(probabilities, np.array([[0.4, 0.8, 0.8]]), "ab") == (["a"], pytest.approx([0.58]))


def test_memory_follows_the_words_and_not_the_picture():
    words = regions(*[((x, y), (x + 60, y + 20)) for x in range(0, 4000, 400) for y in range(0, 4000, 100)])
    windows = Windows.around(words, np.array([4, 4]), np.array([1024, 1024]))
    groups = list(windows.alike(4096))
    assert sorted(np.concatenate(groups)) == list(range(len(words)))
    assert max(len(group) * np.prod(windows[group].shape) for group in groups) < 2 * 4096


def test_rectangles_and_text_are_all_that_such_recipes_see(shards):
    from spotting.data.shards import Shards

    rows, one_string = list(Shards.open(shards).split("val").rows())[:2], ModelConfig(architecture="mango-plate")
    rows = [row | {"words": row["words"][:1]} for row in rows]
    batch = make_batch(rows, [0], tiny_recipe(model=one_string, labels="text"))
    assert np.isnan(batch["words.outlines"]).all() and batch["words.lengths"].tolist() == [6, 6]
    rows[0]["words"][0]["polygon"] = RotatedBox(200, 100, 100, 20, 45).corners().tolist()
    lengths, heights = outlines.sizes(
        make_batch(rows, [0], tiny_recipe(model=one_string, labels="rectangles"))["words.outlines"]
    )
    assert lengths[0] / heights[0] == pytest.approx(1, abs=0.4)


def test_a_plates_window_follows_the_peak_of_the_attention():
    logits = np.full((40, 40), -9.0)
    logits[10:14, 8:24], logits[30:32, 30:34] = 9, 5
    assert plate.attended_box(logits) == pytest.approx(np.array([[64, 48], [64, 16]]), abs=0.1)


@pytest.mark.parametrize(("evidence", "is_drawn_there"), [(6.0, True), (-6.0, False)])
def test_text_alone_moves_attention_to_where_it_was_read(evidence, is_drawn_there):
    logits, seen = torch.zeros(1, 2, 2, requires_grad=True), torch.tensor([[[1.0, 0], [0, 0]]])
    unguided(logits, seen, torch.tensor([evidence])).backward()
    assert (logits.grad[0, 0, 0] < 0) == is_drawn_there
