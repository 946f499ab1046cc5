import math

import numpy as np
import pytest
import shapely
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from spotting import RotatedBox, SpotError
from spotting.data.scenes import Scene
from spotting.inference.torch_engine import TorchEngine
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.glass_r50 import mask_polygon, network, rotated
from spotting.models.glass_r50.detector import BoxHead, Truth, anchors, box_loss
from spotting.models.glass_r50.recognizer import AttentionDecoder, Recognizer
from spotting.models.layers import interleaved
from spotting.models.word_sampling import sampled_per_image
from spotting.options import Options
from spotting.training.batches import make_batch
from tests.helpers import sign, tiny_recipe, wrap_angle

angles = st.floats(-180, 180) | st.sampled_from([0.0, 45.0, 90.0, 180.0])
sides = st.floats(2, 60) | st.sampled_from([10.0, 20.0])
boxes = st.builds(RotatedBox, sides, sides, sides, sides, angles)


def level_boxes(count):
    rng = np.random.default_rng(count)
    sized = torch.tensor(
        np.c_[rng.uniform(40, 88, (count, 2)), rng.uniform(8, 60, (count, 2)), np.zeros(count)]
    ).float()
    return sized, torchvision.ops.box_convert(sized[:, :4], "cxcywh", "xyxy")


@given(boxes, boxes)
def test_iou_agrees_with_shapely(first, second):
    one, other = shapely.Polygon(first.corners()), shapely.Polygon(second.corners())
    shared = shapely.intersection(one, other, grid_size=1e-6).area
    values = rotated.iou(torch.tensor([first, first]), torch.tensor([second, first])).tolist()
    assert values == pytest.approx([shared / (one.area + other.area - shared), 1], abs=1e-3)


@given(st.lists(boxes, min_size=1, max_size=12), st.sampled_from([0.15, 0.35, 0.7]))
def test_overlaps_skips_no_pair_of_turned_boxes(some, least):
    placed = torch.tensor(some)
    rows, columns, _ = rotated.overlaps(placed, placed, least)
    pairs = torch.cartesian_prod(*[torch.arange(len(placed))] * 2)
    close = pairs[rotated.iou(*placed[pairs.T]) > least + 1e-3]
    assert set(map(tuple, close.tolist())) <= set(zip(rows.tolist(), columns.tolist(), strict=True))


def test_overlaps_and_nms_agree_with_torchvision_at_angle_0():
    sized, corners = level_boxes(200)
    rows, columns, values = rotated.overlaps(sized, sized, 0.2)
    dense = torch.zeros(200, 200).index_put((rows, columns), values)
    expected = torchvision.ops.box_iou(corners, corners)
    assert torch.allclose(dense, expected * (expected > 0.2), atol=1e-4)
    scores = torch.randperm(200, generator=torch.Generator().manual_seed(0)).float()
    assert torch.equal(rotated.nms(sized, scores, 0.35), torchvision.ops.nms(corners, scores, 0.35))
    groups = torch.arange(200) % 3
    expected = torchvision.ops.batched_nms(corners, scores, groups, 0.35)
    assert torch.equal(rotated.nms(sized, scores, 0.35, groups), expected)


def test_roi_align_agrees_with_torchvision_at_angle_0():
    (sized, corners), features = level_boxes(9), torch.randn(5, 32, 32)
    expected = torchvision.ops.roi_align(features[None], [corners], (4, 7), 1 / 4, 2, aligned=True)
    assert torch.allclose(rotated.roi_align(features, sized, (4, 7), 4), expected, atol=1e-4)


@given(angles)
def test_roi_align_samples_along_the_reading_direction(angle):
    box, places = RotatedBox(32, 30, 24, 10, angle), torch.arange(64) + 0.5
    coordinates = torch.stack(torch.meshgrid(places, places, indexing="xy"))
    sampled = rotated.roi_align(coordinates, torch.tensor([box]), (2, 2), 1)[0].flatten(1).T[[0, 1, 3, 2]]
    assert sampled.numpy() == pytest.approx(box._replace(w=12, h=5).corners(), abs=1e-3)


@given(boxes, boxes)
def test_deltas_decode_to_what_was_encoded(start, truth):
    start, encoded = torch.tensor([start]), torch.tensor([truth])
    *place, angle = rotated.decoded(start, rotated.encoded(start, encoded))[0].tolist()
    assert place == pytest.approx(truth[:4], abs=1e-2) and abs(wrap_angle(angle - truth.angle)) < 1e-2


def test_anchors_have_the_levels_size_and_twelve_shapes():
    own = anchors(1, 2, 3, torch.device("cpu")).reshape(2, 3, 12, 5)
    assert own[1, 2, 0, :2].tolist() == [20, 12] and torch.allclose(own[..., 2] * own[..., 3], torch.tensor(32.0**2))
    assert len(own[0, 0].unique(dim=0)) == 12


@pytest.mark.parametrize(
    ("kind", "turn", "cost"), [("sine-squared", 30, 0.25), ("sine-squared", 180, 0), ("l1", 180, math.pi)]
)
def test_equation_4_on_worked_values(kind, turn, cost):
    predicted = torch.tensor([[0.5, -0.25, 0, 1, math.radians(turn)]])
    assert float(box_loss(predicted, torch.zeros(1, 5), kind, 10, 0)) == pytest.approx(1.75 + 10 * cost, abs=1e-4)


def test_equation_5_weighs_the_mask_and_the_text(monkeypatch):
    glass = architecture(ModelConfig(architecture="glass-r50", width=0.125))
    picture, labels = sign({(64, 64): "AB"}, (128, 128))
    scene = Scene(np.array(picture), labels)
    batch = glass.targets([scene], np.random.default_rng(0)) | {"images": scene.image[None]}
    model, batch = glass.network(), {name: torch.as_tensor(part) for name, part in batch.items()}
    weighted = model(batch, 4, np.random.default_rng(0))
    monkeypatch.setattr(network, "_MASK_WEIGHT", 1)
    monkeypatch.setattr(network, "_TEXT_WEIGHT", 1)
    plain = model(batch, 4, np.random.default_rng(0))
    ratios = [(weighted[name] / plain[name]).item() for name in ("box", "mask", "text")]
    assert ratios == pytest.approx([1, 0.005, 2])
    assert plain["text"].item() == pytest.approx(math.log(96), abs=0.5)


def test_the_decoder_reads_freely_as_it_would_if_taught_its_own_text():
    decoder, columns = AttentionDecoder(16, 50), torch.randn(3, 8, 16)
    decoder.class_output.bias.data[0] = -9
    free = decoder(columns, 6)
    assert torch.allclose(decoder(columns, 6, free.argmax(2)), free)


def test_a_curved_mask_gives_its_outline_from_the_words_own_top_left():
    rows, columns = np.mgrid[:28, :28]
    arch = np.abs(rows - 6 - (columns - 13.5) ** 2 / 14) < 6
    polygon = mask_polygon(arch.astype(np.float32), RotatedBox(100, 100, 56, 28, 180))
    assert len(polygon) == 18 and shapely.LinearRing(polygon).is_ccw and polygon[0, 0] == 128
    assert shapely.Polygon(polygon).area == pytest.approx(2 * arch.sum(), rel=0.1)


@pytest.mark.parametrize("features", ["global", "local", "concatenated", "fused"])
def test_each_ablation_trains_every_weight_and_reads_true_boxes(features):
    config = ModelConfig(architecture="glass-r50", width=0.125, features=features, angle_loss="l1", true_boxes=True)
    model, recipe = architecture(config).network(), tiny_recipe(model=config)
    batch = {name: torch.as_tensor(part) for name, part in make_batch([], [1], recipe).items()}
    sum(model(batch, 2, np.random.default_rng(0)).values()).backward()
    assert all(weight.grad is not None for weight in model.parameters())
    picture, [label] = sign({(64, 64): "AB"}, (128, 128))
    model.recognizer.decoder.class_output.bias.data[40] = 50
    [word] = architecture(config).predict(TorchEngine(model), np.asarray(picture), Options(), [label.polygon])
    assert shapely.Polygon(label.polygon).buffer(0.1).contains(shapely.Polygon(word.polygon))


@pytest.mark.parametrize(
    ("frozen", "true_boxes", "expected"),
    [
        (("proposer", "box_head"), True, {"text"}),
        (("proposer", "box_head"), False, {"box", "text"}),
        (("mask_head", "recognizer"), False, {"box"}),
        (("mask_head", "proposer"), True, {"box", "text"}),
    ],
)
def test_a_frozen_branch_runs_only_where_its_boxes_are_needed(frozen, true_boxes, expected):
    config = ModelConfig(architecture="glass-r50", width=0.03, true_boxes=true_boxes, crop_side=32)
    model = architecture(config).network()
    for part in frozen:
        model.get_submodule(part).requires_grad_(False)
    batch = {name: torch.as_tensor(part) for name, part in make_batch([], [1], tiny_recipe(model=config)).items()}
    losses = model(batch, 2, np.random.default_rng(0))
    sum(losses.values()).backward()
    assert losses.keys() & {"box", "text"} == expected
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize("side", [16, 40])
def test_a_crop_must_give_two_whole_rows_of_features(side):
    with pytest.raises(SpotError, match="crop_side"):
        ModelConfig(architecture="glass-r50", crop_side=side)


@pytest.mark.parametrize("angle", [10, -170])
def test_the_box_head_learns_which_way_up_a_word_is(angle):
    torch.manual_seed(0)
    head, levels = BoxHead(ModelConfig(width=0.03), 8), [torch.randn(8, 32 >> at, 32 >> at) for at in range(4)]
    proposal, truth = torch.tensor([[64.0, 64, 60, 20, 0]]), torch.tensor([[65.0, 64, 62, 21, angle]])
    optimizer, known = torch.optim.Adam(head.parameters(), 3e-3), Truth(truth, torch.zeros(32, 32, dtype=torch.bool))
    for _ in range(80):
        losses, close, _ = head.losses(levels, proposal, known, 8, np.random.default_rng(0))
        sum(losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()
    [box], _, _ = head.detect(levels, proposal, 0.5)
    assert all(abs(wrap_angle(one - angle)) < 12 for one in [box[4].item(), *close[:, 4].tolist()])


def test_the_fusion_starts_as_concatenation_and_each_word_is_fused_alone():
    torch.manual_seed(0)
    fusion, maps = Recognizer(ModelConfig(architecture="glass-r50", width=0.03), 8).fusion, torch.randn(2, 3, 8, 2, 5)
    assert torch.equal(fusion(*maps), interleaved(torch.cat(list(maps), 1)))
    fusion.mix.weight.data.normal_()
    assert fusion.training and torch.allclose(fusion(*maps)[:1], fusion(*maps[:, :1]), atol=1e-5)


@pytest.mark.parametrize(
    ("angle", "box_head_logit", "expected"), [(20, 0.5, 20), (-160, 0.5, 20), (-160, 4, 20), (-160, 30, -160)]
)
def test_the_recogniser_turns_a_word_unless_the_box_head_is_surer(angle, box_head_logit, expected):
    """The recogniser here sees only a box's angle, and takes what points left for upside down."""
    placed, logits = torch.tensor([[9.0, 9, 8, 4, 0], [32.0, 32, 30, 10, angle]]), torch.tensor([9, box_head_logit])
    turned, readings = network.right_way_up(
        placed, logits, lambda boxes: boxes[:, 4].clone(), lambda seen: -3 * seen.deg2rad().cos().sign()
    )
    assert [wrap_angle(one) for one in turned[:, 4].tolist()] == pytest.approx([0, expected])
    assert torch.equal(readings, turned[:, 4])


def test_every_word_is_sampled_before_any_is_sampled_twice():
    owners, words = np.array([0] * 9 + [2]), np.array([0] * 6 + [1, 2, 3, 4])
    sample = sampled_per_image(owners, words, words != 3, 3, 9, np.random.default_rng(0))
    assert sorted(words[sample.rows[0]]) == [0, 1, 2] and sample.rows[1:].tolist() == [[-1] * 3, [9] * 3]
    assert sample.weights.tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 1]
