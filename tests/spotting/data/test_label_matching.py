import pytest

from spotting.data.labels.pairing import pair
from spotting.data.labels.paths import PathIndex
from spotting.errors import LabelError


@pytest.mark.parametrize(
    ("paths", "name", "near", "expected"),
    [
        ("a/1.jpg b/1.jpg", "/home/me/b/1.jpg", "", "b/1.jpg"),
        ("a/1.jpg b/1.jpg", "C:\\photos\\A\\1.JPG", "", "a/1.jpg"),
        ("a/1.jpg b/1.jpg", "1.jpg", "b", "b/1.jpg"),
        ("a/1.jpg b/1.jpg", "../a/1.jpg", "b", "a/1.jpg"),
        ("a/1.jpg b/1.jpg", "renamed/1.jpg", "b", "b/1.jpg"),
        ("images/1.jpg", "1.jpg", "labels", "images/1.jpg"),
        ("x/b/1.jpg 1.jpg", "b/1.jpg", "", "x/b/1.jpg"),
        ("cafe\u0301.jpg", "CAF\u00c9.jpg", "", "cafe\u0301.jpg"),
        ("a.jpg A.jpg", "A.jpg", "", "A.jpg"),
    ],
)
def test_a_name_finds_its_image(paths, name, near, expected):
    assert PathIndex(paths.split()).find(name, near) == expected


@pytest.mark.parametrize(
    ("paths", "name", "near", "reason"),
    [
        ("b/1.jpg", "a/1.jpg", "", "in another folder"),
        ("2024/jan/1.jpg", "/lake/2023/jan/1.jpg", "", "in another folder"),
        ("a/2.jpg 1.jpg", "a/1.jpg", "", "in another folder"),
        ("a/2.jpg b/1.jpg", "1.jpg", "a", "in another folder"),
        ("a/1.jpg b/1.jpg", "1.jpg", "", "several"),
        ("ab.jpg AB.jpg", "Ab.jpg", "", "several"),
        ("1.jpg", "2.jpg", "", "no such image$"),
        ("1.jpg", "", "", "no such image$"),
    ],
)
def test_a_name_never_takes_another_image(paths, name, near, reason):
    with pytest.raises(LabelError, match=reason):
        PathIndex(paths.split()).find(name, near)


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("a/1.jpg b/1.jpg", "a/gt_1.txt", ["a/gt_1.txt", "another image"]),
        ("a/2.jpg b/1.jpg", "a/gt_1.txt a/gt_2.txt", ["a/gt_2.txt", "another image"]),
        ("images/a/1.jpg images/b/1.jpg", "gt/b/1.txt gt/a/1.txt", ["gt/a/1.txt", "gt/b/1.txt"]),
        ("a/images/1.jpg b/images/1.jpg", "b/gt/1.txt", ["another image", "b/gt/1.txt"]),
        ("a/1.jpg b/2.jpg", "a/1.txt 2.txt", ["a/1.txt", "2.txt"]),
        ("a/1.jpg b/1.jpg", "1.txt", ["several images", "several images"]),
        ("test_images/1.jpg", "train_gt/1.txt", ["another image"]),
        ("1.jpg 1.png", "1.txt", ["several images", "several images"]),
        ("1.jpg 1.png", "1.png.txt 1.jpg.txt", ["1.jpg.txt", "1.png.txt"]),
        ("a.jpg A.jpg", "gt_A.txt", ["another image", "gt_A.txt"]),
        ("1.jpg 01.jpg", "01.txt 1.txt", ["1.txt", "01.txt"]),
        ("cafe\u0301.jpg", "GT_CAF\u00c9.TXT", ["GT_CAF\u00c9.TXT"]),
        ("1.jpg 2.jpg", "x/1.txt y/1.txt", ["several label files", "no label file"]),
    ],
)
def test_each_label_file_serves_one_image(images, labels, expected):
    pairs, reasons = pair(images.split(), labels.split())
    for image, wanted in zip(images.split(), expected, strict=True):
        assert pairs[image] == wanted if image in pairs else wanted in reasons[image]
