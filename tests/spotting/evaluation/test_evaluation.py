import numpy as np
import pytest

from spotting import RotatedBox
from spotting.data.labels import Label, per_image
from spotting.data.labels.items import numbered_lines
from spotting.evaluation.lexicons import Lexicon, read_lists
from spotting.evaluation.metrics import Tally, tally
from spotting.evaluation.protocols import PROTOCOLS, STANDARD, for_word_spotting
from spotting.evaluation.report import render
from spotting.evaluation.summary import Judged, summarise
from spotting.io import archives, files

BOX = RotatedBox(50, 50, 60, 20, 0).corners()


def word(text, polygon=BOX, score=1):
    return {"text": text, "polygon": polygon.tolist(), "score": score}


@pytest.mark.parametrize(
    ("truth", "cared_for"),
    [("John's", "John"), ("-e-mail-", "e-mail"), ('"Café!"', "Café"), ("at", None), ("B52s", None), ("a.m.x", None)],
)
def test_word_spotting_cleans_the_truth(truth, cared_for):
    label = for_word_spotting(Label(truth, BOX))
    assert (None if label.ignore else label.text) == cared_for


def test_only_the_standard_protocol_forgives_extra_punctuation():
    assert [protocol.same_text("Exit", "Exit.") for protocol in PROTOCOLS.values()] == [True, False, False]
    assert not STANDARD.same_text(".", ",")


@pytest.mark.parametrize(
    ("lexicon", "expected"),
    [
        (Lexicon("weak", ("CAT", "CAR", "HOUSE")), ["CAT"]),
        (Lexicon("strong", by_image={"a": ("CAR",)}), ["CAR"]),
        (Lexicon("generic", ("CAT", "CAR", "HOUSE")), ["CAT", "HOUSE", "CAT"]),
        (Lexicon("weak", ("CAT", "CAR", "HOUSE"), mango_rule=True), ["CAT", "HOUSE", "B52"]),
    ],
)
def test_lexicon_rules(lexicon, expected):
    corrected = lexicon.applied({"x/a.jpg": [word("cap"), word("mousy"), word("B52")]})
    assert [one["text"] for one in corrected["x/a.jpg"]] == expected


def test_breakdowns_by_size_and_angle():
    places = [RotatedBox(300 * n, 0, 40 * n, 10 * n, 90 * n).corners() for n in (1, 2, 3, 4)]
    words = [word("one", places[0]), word("wrong", places[1]), word("one", places[3])]
    figures = summarise([Judged.of("a", "icdar", [Label("one", place) for place in places], words, STANDARD)])
    assert [(row["detection"], row["end_to_end"]) for row in figures["by_size"]] == [
        (100, 100),
        (100, 0),
        (0, 0),
        (100, 100),
    ]
    assert {row["group"]: row["end_to_end"] for row in figures["by_angle"]} == {
        "-90°": 0,
        "0°": 100,
        "90°": 100,
        "180°": 0,
    }


def test_plates_are_right_or_wrong_by_subset():
    plate, both = [Label("皖A12345", BOX)], [word("shop", score=0.5), word("皖A12345", BOX + 500)]
    cases = [("ccpd_fn/a.jpg", both), ("ccpd_fn/b.jpg", []), ("ccpd_db/a.jpg", both)]
    judged = [Judged.of(id, "ccpd", plate, words, STANDARD) for id, words in cases]
    judged.append(Judged.of("meter.jpg", "csv", [Label("12 34", None)], [word("12"), word("34")], STANDARD))
    assert {row["group"]: row["accuracy"] for row in summarise(judged)["strings"]} == {
        "all": 75,
        "ccpd_db": 100,
        "ccpd_fn": 50,
    }


def test_the_report_stands_alone_and_keeps_text_as_text():
    labels = [Label("<script>", BOX), Label("lost", BOX + 100)]
    judged = Judged.of("<b>.jpg", "icdar", labels, [word("<i>"), word("extra", BOX + 200)], STANDARD)
    page = render({"model": "<m>", **summarise([judged])}, [(judged, np.zeros((300, 300, 3), np.uint8))])
    assert not any(markup in page for markup in ("<script>", "<b>", "<i>", "<m>")) and "&lt;script&gt;" in page
    assert all(f'<td class="{outcome}">' in page for outcome in ("misread", "missed", "false"))
    assert page.count("src=") == page.count('src="data:') == 3


def test_mangos_published_icdar_2013_figures(shared_data, tmp_path):
    truths, predictions = (
        {entry.path.rpartition("_")[2]: entry.path for entry in files.walk(archives.unpacked(str(path), str(tmp_path)))}
        for path in (shared_data / "known_answer" / name for name in ("gt-icdar2013.zip", "mango_r50_ic13_none.zip"))
    )
    counts = Tally()
    for name, path in truths.items():
        rows = [line.split(",", 8) for _, line in numbered_lines(predictions[name])] if name in predictions else []
        words = [word(row[8], np.array(row[:8], float).reshape(4, 2)) for row in rows]
        counts += tally(
            [label for label in per_image.icdar(path) if isinstance(label, Label)], words, PROTOCOLS["mango"]
        )
    assert counts.truths == 917
    assert [round(value, 1) for value in counts.scores()["end_to_end"].values()] == [82.6, 79.5, 81.0]


def test_the_strong_lexicon_reads_from_its_archive(shared_data):
    lists = read_lists(str(shared_data / "icdar2015/lexicons/ch4_test_vocabularies_per_image.zip"))
    assert (len(lists), len(lists["img_1"])) == (500, 100)
