import pytest

from spotting.labels import Label, icdar
from spotting.labels.items import Item

CLEAN = '1,2,50,2,50,20,1,20,1,000\n1,30,50,30,50,50,1,50,"Café"\n5,60,9,60,9,70,5,70,###\n'


def parsed(tmp_path, content: bytes):
    (path := tmp_path / "gt.txt").write_bytes(content)
    return [part.to_row() if isinstance(part, Label) else (part.line, part.reason) for part in icdar.parse(str(path))]


def test_commas_and_quotes_are_text(tmp_path):
    rows = parsed(tmp_path, CLEAN.encode())
    assert [(row["text"], row["ignore"]) for row in rows] == [("1,000", False), ('"Café"', False), ("###", True)]
    assert rows[0]["box"] == {"cx": 25.5, "cy": 11, "w": 49, "h": 18, "angle": 0}


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \n\n")),
        CLEAN.replace("1,2,", "1.0, 2, "),
    ],
)
def test_files_as_people_save_them(tmp_path, variant):
    assert parsed(tmp_path, variant.encode()) == parsed(tmp_path, CLEAN.encode())


@pytest.mark.parametrize(
    ("line", "reason"),
    [("1,2,3,4,text", "four points"), ("1,1,1,1,1,1,1,1,a", "no area"), ("nan,0,9,0,9,9,0,9,a", "not a finite")],
)
def test_a_bad_line_is_named(tmp_path, line, reason):
    *good, (number, cause) = parsed(tmp_path, f"{CLEAN}{line}".encode())
    assert (len(good), number) == (3, 4) and reason in cause


def test_each_split_gets_its_own_label_file(tmp_path):
    for split in ("training", "test"):
        for name in (f"ch4_{split}_images/img_1.JPG", f"ch4_{split}_gt/gt_img_1.TXT"):
            (tmp_path / name).parent.mkdir()
            (tmp_path / name).write_text(f"0,0,9,0,9,9,0,9,{split}")
    items = [item for item in icdar.read(str(tmp_path), None) if isinstance(item, Item)]
    assert {item.split: next(iter(item.labels())).text for item in items} == {"train": "training", "test": "test"}
