import numpy as np
import pytest

from spotting import RotatedBox
from spotting.data.labels import Label, per_image
from spotting.data.labels.items import numbered_lines
from spotting.evaluation.lexicons import Lexicon, read_lists
from spotting.evaluation.metrics import Tally, tally
from spotting.evaluation.protocols import PROTOCOLS, STANDARD, for_word_spotting
from spotting.evaluation.summary import Judged, summarise
from spotting.evaluation.text_metrics import tokens
from spotting.geometry.boxes import axes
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


def text_scores(source, labels, words):
    return summarise([Judged.of("a", source, labels, words, STANDARD)])["text"]


def test_tokens_are_words_and_single_han_or_kana():
    assert tokens("“Café’s” ＡＢ-1, 出口です。한국 어 -- $5") == ["café's", "ab-1", *"出口です", "한국", "어", "$5"]


def test_text_alone_is_scored_without_positions():
    words = [{"text": text, "polygon": None} for text in ("exit!", "出口", "cafe", "exit")]
    scores = text_scores("transcripts", [Label("EXIT 出口 café", None)], words)
    assert scores["tokens"] == {"precision": 60, "recall": 75, "hmean": 66.67}
    # Of 10 characters, one is misread and five are added.
    assert (scores["characters"]["recall"], scores["character_accuracy"]) == (90, 40)
    assert text_scores("transcripts", [], words)["outcomes"] == {"right": 0, "missed": 0, "false": 5}


@pytest.mark.parametrize("angle", [0, 180, -90])
def test_character_accuracy_does_not_depend_on_how_a_line_is_cut(angle):
    def piece(start, end):
        return RotatedBox((start + end) * 10, 0, (end - start) * 20, 20, 0).corners() @ axes(angle)

    labels = [Label("申请人姓名", piece(0, 5)), Label("性", piece(8, 9)), Label("别", piece(9, 10))]
    labels += [Label("lost", piece(20, 24)), Label("###", piece(30, 33), ignore=True)]
    read = [("姓各", 3, 5), ("申请人", 0, 3), ("性别", 8, 10), ("x", 15, 16), ("ignored", 30, 33)]
    scores = text_scores("icdar", labels, [word(text, piece(start, end)) for text, start, end in read])
    assert scores["character_accuracy"] == round(100 * (1 - (1 + 4 + 1) / 11), 2)


def test_width_and_spaces_do_not_count_in_unspaced_scripts():
    assert STANDARD.same_text("姓 名：A1", "姓名:Ａ１") and not STANDARD.same_text("a b", "ab")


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
