import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from spotting import RotatedBox, Word
from spotting.data.labels import Label
from spotting.geometry import outlines
from spotting.geometry.boxes import boxes_around, rotation, tidy_polygon, transform
from spotting.io import tables
from tests.helpers import wrap_angle

boxes = st.builds(
    RotatedBox,
    st.floats(-500, 5000),
    st.floats(-500, 5000),
    st.floats(2, 2000),
    st.floats(2, 2000),
    st.floats(-179.9, 180),
)


def assert_same_box(box, other, within=1e-6):
    assert other[:4] == pytest.approx(box[:4], abs=within)
    assert abs(wrap_angle(other.angle - box.angle)) <= within
    assert -180 < other.angle <= 180


@pytest.mark.parametrize(
    ("angle", "corners"),
    [
        (0, [[8, 19], [12, 19], [12, 21], [8, 21]]),
        (90, [[9, 22], [9, 18], [11, 18], [11, 22]]),
        (180, [[12, 21], [8, 21], [8, 19], [12, 19]]),
        (-90, [[11, 18], [11, 22], [9, 22], [9, 18]]),
    ],
)
def test_corners_start_at_the_words_own_top_left(angle, corners):
    assert RotatedBox(10, 20, 4, 2, angle).corners() == pytest.approx(np.array(corners))
    assert RotatedBox.around(corners).angle == angle


@given(boxes)
@example(RotatedBox(0, 0, 54, 1575, 3))
def test_box_survives_its_polygon(box):
    assert_same_box(box, RotatedBox.around(box.corners()))
    assert shapely.Polygon(box.corners()).area == pytest.approx(box.w * box.h)
    assert shapely.LinearRing(box.corners()).is_ccw  # clockwise on screen


@given(boxes, st.floats(-360, 360))
def test_turning_the_picture_turns_the_box(box, angle):
    turned = RotatedBox.around(transform(box.corners(), rotation(angle)))
    assert abs(wrap_angle(turned.angle - box.angle - angle)) < 0.011


@given(boxes)
def test_box_survives_an_outline_and_turning_it(box):
    outline = outlines.from_polygons([box.corners()])
    assert_same_box(box, RotatedBox.around(outlines.to_polygons(outline)[0]), 0.6)
    upside_down = RotatedBox.around(outlines.to_polygons(outlines.turned(outline))[0])
    assert_same_box(box._replace(angle=box.angle + 180), upside_down, 0.6)


@given(boxes)
def test_boxes_survive_both_tables(box):
    label = Label('é,"', box.corners(), chars=box.corners()[None])
    [row] = pa.Table.from_pylist([{"words": [label.to_row()]}], tables.SHARD_SCHEMA).to_pylist()
    assert_same_box(box, RotatedBox(**row["words"][0]["box"]))
    assert Label.from_row(row["words"][0]).to_row() == label.to_row()
    word = Word.at("a", 0.5, box.corners())
    [row] = pa.Table.from_pylist([{"words": [word.to_row()]}], tables.RESULT_SCHEMA).to_pylist()
    assert Word.from_row(row["words"][0]) == word
    assert_same_box(box, word.box, 0.011)


@given(boxes, st.sampled_from([[0, 1, 2, 3], [0, 3, 2, 1], [0, 1, 3, 2], [0, 2, 1, 3]]))
def test_reversed_and_twisted_quadrilaterals_are_tidied(box, order):
    assert tidy_polygon(box.corners()[order]) == pytest.approx(box.corners())


def test_growing_is_in_word_heights():
    outline = outlines.from_polygons([RotatedBox(50, 20, 60, 10, 0).corners()])
    grown = outlines.to_polygons(outlines.grown(outline, np.array([1, 2, 0.5, 0])))[0]
    assert [*grown.min(0), *grown.max(0)] == pytest.approx([10, 10, 100, 25], abs=1e-3)


def test_a_polygon_with_an_odd_point_keeps_its_direction():
    arch = np.array([[0, 0], [50, -5], [100, 0], [100, 20], [0, 20]])
    assert RotatedBox.around(arch) == pytest.approx((50, 7.5, 100, 25, 0))


@given(st.lists(boxes, min_size=1, max_size=4))
def test_many_boxes_come_back_from_their_outlines_at_once(some):
    polygons = outlines.to_polygons(outlines.from_polygons([box.corners() for box in some]))
    for (*place, angle), box in zip(boxes_around(polygons), some, strict=True):
        assert place == pytest.approx(box[:4], abs=0.3) and abs(wrap_angle(angle - box.angle)) < 0.05
