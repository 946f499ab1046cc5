import io
import json
import tarfile
import zipfile

import numpy as np
import pillow_heif
import pyarrow as pa
import pytest
import scipy.io
from PIL import Image

from spotting import RotatedBox, SpotError
from spotting.data.labels import formats
from spotting.data.labels.items import Item, Reject, Source
from spotting.data.scenes import Scene
from spotting.io import archives, files, tables

QUAD = [[10, 20], [90, 20], [90, 40], [10, 40]]
FLAT = [value for point in QUAD for value in point]
LINE = ",".join(map(str, FLAT))
ARCH = [[10, 30], [50, 10], [90, 30], [85, 45], [50, 28], [15, 45]]


def jpeg(size=(200, 100), **options) -> bytes:
    Image.new("RGB", size).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    """Writes files (None is an image), and gives the rows by id and the rejects' reasons."""

    def read(format, contents):
        for name, content in contents.items():
            content = (
                json.dumps(content) if isinstance(content, dict | list) else jpeg() if content is None else content
            )
            files.write_bytes(str(tmp_path / name), content.encode() if isinstance(content, str) else content)
        found = list(formats.READERS[format](Source(str(tmp_path))))
        made = [*found, *formats.rows(format, [item for item in found if isinstance(item, Item)])]
        rows = {row["id"]: row for row in made if isinstance(row, dict)}
        return rows, [reject.reason for reject in made if isinstance(reject, Reject)]

    return read


def words(row):
    return [("ignored" if word["ignore"] else word["text"], word["polygon"]) for word in row["words"]]


def mat(**variables) -> bytes:
    scipy.io.savemat(buffer := io.BytesIO(), variables)
    return buffer.getvalue()


def cells(*values):
    held = np.empty((1, len(values)), object)
    for index, value in enumerate(values):
        held[0, index] = value
    return held


TEXT = '"1,000"'
QUOTED = r'"\"1,000\""'
PADDLE = [{"transcription": text, "points": QUAD} for text in (TEXT, "###")]
CTW_XML = (
    "<a><image>" + "".join(f"<box><label>{t}</label><segs>{LINE}</segs></box>" for t in (TEXT, "###")) + "</image></a>"
)
TOTAL = "x: [[10 90\n 90 10]], y: [[20 20 40 40]], ornt: [u'h'], transcriptions: [u'{}']\n"
ROW = {"path": "/elsewhere/1.JPG", "words": [{"text": text, "polygon": QUAD} for text in (TEXT, "###")]}
TEXT_FORMATS = [
    ("icdar", "gt_1.txt", f"{LINE},{QUOTED}\n{LINE},###\n"),
    ("icdar2013", "gt_1.txt", f'10 20 90 40 {QUOTED}\n10, 20, 90, 40, "###"\n'),
    ("mlt", "1.TXT", f"{LINE},Latin,{QUOTED}\n{LINE},None,###\n"),
    ("totaltext", "poly_gt_1.txt", TOTAL.format(TEXT) + TOTAL.format("#")),
    ("ctw1500", "0001.txt", f"{LINE},####{TEXT}\n{LINE},#######\n"),
    ("ctw1500", "0001.xml", CTW_XML + "\n"),
    ("paddle", "Label.txt", f"C:\\my photos\\1.JPG\t{json.dumps(PADDLE)}\n"),
    ("jsonl", "labels.jsonl", json.dumps(ROW) + "\n"),
]


@pytest.mark.parametrize(("format", "name", "content"), TEXT_FORMATS, ids=[case[1] for case in TEXT_FORMATS])
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r"), ("", " \n\n")])
def test_text_formats_as_people_save_them(read, format, name, content, start, end):
    rows, rejects = read(format, {"1.JPG": None, "._1.JPG": b"macOS", name: start + content.replace("\n", end)})
    assert (words(rows["1.JPG"]), rejects) == ([(TEXT, QUAD), ("ignored", QUAD)], [])


def test_icdar_tells_further_points_from_numbers_in_the_text(read):
    arch = ",".join(str(value) for point in ARCH for value in point)
    rows, _ = read("icdar", {"a.jpg": None, "a.jpg.txt": f"{arch},1,250\n{LINE},1,250,500\n{LINE},1,000,000,000,000"})
    assert words(rows["a.jpg"]) == [("1,250", ARCH), ("1,250,500", QUAD), ("1,000,000,000,000", QUAD)]


def test_icdar_drops_only_quotes_around_the_whole_text(read):
    texts = ['"1,250"', '"###"', '"Open', '12"', '"', r"C:\\a"]
    rows, _ = read("icdar", {"a.jpg": None, "a.txt": "\n".join(f"{LINE},{text}" for text in texts)})
    assert [text for text, _ in words(rows["a.jpg"])] == ["1,250", "ignored", *texts[2:]]


def test_mlt_does_not_take_the_start_of_a_number_for_a_script(read):
    rows, [reason] = read("mlt", {"a.jpg": None, "a.txt": f"{LINE},1,250\n{LINE},Latin,1,250"})
    assert words(rows["a.jpg"]) == [("1,250", QUAD)] and "icdar" in reason


@pytest.mark.parametrize(
    ("line", "reason"),
    [("1,2,3,4,text", "four points"), ("1,1,1,1,1,1,1,1,a", "no area"), ("nan,0,9,0,9,9,0,9,a", "not a finite")],
)
def test_a_bad_word_does_not_cost_its_image(read, line, reason):
    rows, [reject] = read("icdar", {"a.jpg": None, "a.txt": f"{line}\n{LINE},good"})
    assert words(rows["a.jpg"]) == [("good", QUAD)] and reason in reject


def test_each_split_gets_its_own_label_file(read):
    contents = {f"ch4_{split}_images/img_1.jpg": None for split in ("training", "test")}
    rows, _ = read(
        "icdar", contents | {f"ch4_{split}_gt/gt_img_1.txt": f"{LINE},{split}" for split in ("training", "test")}
    )
    assert {row["split"]: row["words"][0]["text"] for row in rows.values()} == {"train": "training", "test": "test"}


def test_total_text_as_mat(read):
    row = cells("x:", np.array(ARCH).T[:1], "y:", np.array(ARCH).T[1:], "arch", "c")
    rows, _ = read("totaltext", {"Test/img1.jpg": None, "poly_gt_img1.mat": mat(polygt=row)})
    assert words(rows["Test/img1.jpg"]) == [("arch", ARCH)] and rows["Test/img1.jpg"]["split"] == "test"


def synthtext_boxes(*quads):
    return np.array(quads, np.float32).T.squeeze()


@pytest.mark.parametrize("has_chars", [True, False])
def test_synthtext_traps(read, has_chars):
    halves = [RotatedBox(x, 30, 40, 20, 0).corners() for x in (30, 70)]
    far, twisted, collapsed = np.add(QUAD, 5000), np.array(QUAD)[[2, 0, 1, 3]], [QUAD[0], QUAD[0], QUAD[2], QUAD[2]]
    records = {
        "1/one+word_1_0.jpg": (["A"], [QUAD], [QUAD]),
        "1/blocks_2_0.jpg": (
            ["ab\ncd  ", " ef     "],
            [np.roll(QUAD, 2, axis=0), far, QUAD],
            [*halves, *halves, halves[0], collapsed],
        ),
        "1/twisted_3_0.jpg": (["ab"], [twisted], halves),
        "1/mismatched_4_0.jpg": (["ab cd"], [QUAD], halves),
        "1/absent_5_0.jpg": (["A"], [QUAD], [QUAD]),
    }
    stored = {"imnames": cells(*records), "txt": cells(*(np.array(record[0]) for record in records.values()))}
    for name, at in (("wordBB", 1), ("charBB", 2))[: 1 + has_chars]:
        stored[name] = cells(*(synthtext_boxes(*record[at]) for record in records.values()))
    contents = {f"SynthText/{name}": None for name in list(records)[:-1]}
    rows, rejects = read("synthtext", contents | {"SynthText/gt.mat": mat(**stored)})
    assert rejects == ["no such image", "the numbers of words and boxes differ"]
    single, blocks, untwisted = rows.values()
    assert words(single) == [("A", QUAD)] and [text for text, _ in words(blocks)] == ["ab", "ignored", "ef"]
    assert [word["chars"] is not None for word in blocks["words"]] == [has_chars, has_chars, False]
    if has_chars:
        assert words(blocks)[0] == words(untwisted)[0] == ("ab", QUAD)


def test_synthtext_keeps_a_background_in_one_split():
    from spotting.data.labels.synthtext import _split

    splits = [{_split(f"{copy}/sea_{number}_{copy}.jpg") for copy in range(5)} for number in range(1000)]
    assert all(len(used) == 1 for used in splits) and 2 < splits.count({"val"}) < 25


def test_textocr_traps(read):
    def listing(split, *names, width=200):
        return {
            name: {"id": name, "set": split, "file_name": f"{split}/{name}.jpg", "width": width, "height": 100}
            for name in names
        }

    anticlockwise, upside_down = np.array(QUAD)[[0, 3, 2, 1]], np.roll(QUAD, 2, axis=0) - 10.5
    labelled = {".": QUAD, "a.b": ARCH, "reversed": anticlockwise, "turned": upside_down}
    anns = {
        text: {"image_id": "a", "utf8_string": text, "points": np.ravel(at).tolist()} for text, at in labelled.items()
    }
    contents = dict.fromkeys(
        ["train_images/a.jpg", "train_images/empty.jpg", "train_images/sideways.jpg", "test_images/t.jpg"]
    )
    contents["TextOCR_0.1_val.json"] = {
        "imgs": listing("val", "a", "empty") | listing("val", "sideways", width=100),
        "anns": anns,
    }
    rows, rejects = read("textocr", contents | {"TextOCR_0.1_test.json": {"imgs": listing("test", "t")}})
    assert rejects == ["it has no labels", "the image is not the size that its labels say"]
    row = rows["train_images/a.jpg"]
    assert words(row)[:3] == [("ignored", QUAD), ("a.b", ARCH), ("reversed", QUAD)]
    assert (row["split"], row["words"][3]["box"]["angle"], rows["train_images/empty.jpg"]["words"]) == ("val", 180, [])


def test_coco_text_and_curved_synthtext(read, tmp_path):
    mask = np.array(QUAD)[[1, 0, 3, 2]].ravel().tolist()
    anns = {
        kind: {"image_id": 7, "mask": mask, "utf8_string": "the", "legibility": kind}
        for kind in ("legible", "illegible")
    }
    rows, _ = read(
        "cocotext",
        {"a.jpg": None, "l.json": {"imgs": {"7": {"id": 7, "file_name": "a.jpg", "set": "val"}}, "anns": anns}},
    )
    assert words(rows["a.jpg"]) == [("the", QUAD), ("ignored", QUAD)]

    curves = [10, 30, 40, 10, 60, 10, 90, 30, 90, 50, 60, 30, 40, 30, 10, 50]
    annotation = {"image_id": 7, "bezier_pts": curves, "rec": [33, 67, 0, 17, 96, 96]}
    rows, _ = read(
        "curved-synthtext", {"l.json": {"images": [{"id": 7, "file_name": "a.jpg"}], "annotations": [annotation]}}
    )
    [(text, polygon)] = words(rows["a.jpg"])
    assert (text, polygon[0], polygon[4], polygon[9]) == ("Ac 1", [10, 30], [50, 15], [90, 50])


def test_coco_numbers_as_data_frames_write_them(read):
    image = {"id": 7, "file_name": "a.jpg", "width": "200", "height": 100.0}
    annotation = {"image_id": 7.0, "bezier_pts": np.repeat(QUAD, 2, axis=0).ravel().tolist(), "rec": [33.0, "67"]}
    rows, _ = read("curved-synthtext", {"a.jpg": None, "l.json": {"images": [image], "annotations": [annotation]}})
    assert [text for text, _ in words(rows["a.jpg"])] == ["Ac"]


def test_ccpd_traps(read):
    def plate(characters="0_0_22_27_27_33_16", area="025"):
        return f"{area}-95_113-1&1_2&2-200&40_10&40_10&20_200&20-{characters}-37-15.jpg"

    expected = {
        f"ccpd_base/ccpd_base/{plate()}": ("val", "皖AY339S"),
        f"ccpd_base/{plate(area='0251')}": ("train", "皖AY339S"),
        f"ccpd_fn/{plate()}": ("test", "皖AY339S"),
        f"ccpd_weather/{plate()}": ("test", "皖AY339S"),
        f"ccpd_green/test/{plate('12_1_3_24_24_25_24_33', '3025')}": ("test", "京BD00109"),
        "ccpd_np/1005.jpg": ("train", None),
    }
    lists = {"split/val.txt": f"ccpd_base/{plate()}\r\n", "split/ccpd_fn.txt": f"ccpd_fn/{plate()}\n"}
    rows, rejects = read("ccpd", dict.fromkeys([*expected, "ccpd_base/holiday.jpg"]) | lists)
    assert {id: (row["split"], next((w["text"] for w in row["words"]), None)) for id, row in rows.items()} == expected
    assert rejects == ["the name is not a CCPD label"]
    assert words(rows[f"ccpd_fn/{plate()}"])[0][1] == [[10, 20], [200, 20], [200, 40], [10, 40]]


def test_label_studio(read):
    def result(id, **value):
        return {"id": id, "original_width": 200, "original_height": 100, "value": value}

    box, points = {"x": 25, "y": 10, "width": 20, "height": 20, "rotation": 90}, (np.array(QUAD) / (2, 1)).tolist()
    parts = [result("a", **box), result("b", points=points), result("a", **box, text=["down"])]
    tasks = [
        {"data": {"ocr": "/data/upload/3/0a1b2c3d-my_sign.jpg"}, "annotations": [{"result": []}, {"result": parts}]},
        {"data": {"image": "/data/local-files/?d=b.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    rows, rejects = read("labelstudio", {"my sign.jpg": None, "b.jpg": None, "export.json": tasks})
    (text, polygon), untranscribed = words(rows["my sign.jpg"])
    assert (text, np.round(polygon).tolist()) == ("down", [[50, 10], [50, 50], [30, 50], [30, 10]])
    assert untranscribed == ("ignored", QUAD) and rejects == ["it has no labels"]


@pytest.mark.parametrize(
    "content",
    [
        'file,text\na.jpg,"007,5"\n',
        "\ufeffMeters\r\n\r\nText;File;\r\n007,5;a.jpg;\r\n;;\r\n",
        "file\ttext\na.jpg\t007,5",
    ],
)
def test_csv_as_spreadsheets_save_it(read, content):
    rows, rejects = read("csv", {"a.jpg": None, "labels.csv": content})
    assert (words(rows["a.jpg"]), rejects) == ([("007,5", None)], [])


def test_spaces_and_accents_get_one_spelling(read):
    rows, _ = read("icdar", {"a.jpg": None, "a.txt": f"{LINE},Cafe\u0301\u00a0 12\0"})
    assert words(rows["a.jpg"]) == [("Caf\u00e9 12", QUAD)]


def test_csv_does_not_guess_at_an_unquoted_comma(read):
    rows, [reject] = read("csv", {"a.jpg": None, "labels.csv": "file,text\na.jpg,1,5"})
    assert not rows and "quotes" in reject


def test_results_become_labels(read, tmp_path):
    tables.write_table(str(tmp_path / "part.parquet"), pa.Table.from_pylist([ROW], tables.RESULT_SCHEMA))
    rows, _ = read("results", {"1.JPG": None})
    assert words(rows["1.JPG"])[0] == (TEXT, QUAD)


def turned_file(kind, orientation):
    """A picture that a viewer shows 200 wide and 100 high, dark but for QUAD and brightest at QUAD's start."""
    viewed = Image.new("RGB", (200, 100))
    viewed.paste("grey", (10, 20, 90, 40))
    viewed.paste("white", (10, 20, 30, 30))
    undo = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
    undo |= {7: "TRANSVERSE", 8: "ROTATE_270"}
    stored = viewed.transpose(Image.Transpose[undo[orientation]]) if orientation > 1 else viewed
    (exif := Image.Exif())[0x0112] = orientation
    if kind == "heic":
        pillow_heif.register_heif_opener()
    stored.save(buffer := io.BytesIO(), Image.registered_extensions()[f".{kind}"], exif=exif.tobytes())
    return buffer.getvalue(), np.asarray(viewed), np.asarray(stored)


def looks_like(image, expected):
    return image.shape == expected.shape and np.abs(image.astype(int) - expected).mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpg", "tif", "webp", "heic", "png"])
def test_labels_lie_on_their_words_in_every_orientation(read, kind, orientation):
    """Tools label the picture that a viewer shows, and benchmarks the stored pixels."""
    content, viewed, stored = turned_file(kind, orientation)
    if kind == "heic":  # Its turn is a step of decoding, so it has no other pixels.
        stored, orientation = viewed, 1
    contents = {f"1.{kind}": content, "1.txt": f"{LINE},a", "labels.csv": f"file,text\n1.{kind},a"}
    contents["labels.jsonl"] = {"path": f"1.{kind}", "words": [{"text": "a", "polygon": QUAD}]}
    for format, picture, polygon in (("jsonl", viewed, QUAD), ("csv", viewed, None), ("icdar", stored, QUAD)):
        [row] = read(format, contents)[0].values()
        assert looks_like(Scene.from_row(row).image, picture), format
        assert (words(row), row["height"], row["width"]) == ([("a", polygon)], *picture.shape[:2])
        assert (row["image"] == content) == (orientation == 1 or format == "icdar")


def test_labels_of_a_resized_copy_are_scaled_and_those_of_a_turned_one_rejected(read):
    word = {"text": "a", "polygon": np.multiply(QUAD, 2).tolist()}
    lines = [{"path": f"{w}.jpg", "width": w, "height": h, "words": [word]} for w, h in ((400, 200), (100, 200))]
    rows, rejects = read("jsonl", {"400.jpg": None, "100.jpg": None, "l.jsonl": "\n".join(map(json.dumps, lines))})
    assert (words(rows["400.jpg"]), rejects) == ([("a", QUAD)], ["the image is not the size that its labels say"])


@pytest.mark.parametrize(
    ("format", "name", "content"),
    [("icdar", "a/gt_frame.txt", f"{LINE},a"), ("csv", "l.csv", "file,text\na/frame.jpg,a\nc/frame.jpg,c")],
)
def test_a_label_belongs_to_one_image(read, format, name, content):
    rows, rejects = read(format, {"a/frame.jpg": None, "b/frame.jpg": None, name: content})
    assert list(rows) == ["a/frame.jpg"] and "another" in rejects[0]


@pytest.mark.parametrize(
    "rest",
    ["b.jpg,EXIT\n", "b.jpg,EXIT\n" * 20_000, 'b.jpg,"EXIT"\n', 'b.jpg,5"\n'],
    ids=["short", "long", "reopened", "closed by chance"],
)
def test_an_unclosed_quote_is_named_by_its_line(read, rest):
    with pytest.raises(SpotError, match=r"labels\.csv, line 4: a quote is not closed"):
        read("csv", {"a.jpg": None, "labels.csv": f'file,text\nc.jpg,"two\nlines"\na.jpg,"OPEN\n{rest}'})


@pytest.mark.parametrize("name", ["Caf\u00e9 (1).jpg", "0a1b2c3d-Caf\u00e9_1.jpg"])
def test_label_studio_uploads_match_the_originals_or_the_copies(read, name):
    task = {"data": {"ocr": "/data/upload/3/0a1b2c3d-Caf%C3%A9_1.jpg"}, "annotations": [{"result": []}]}
    rows, rejects = read("labelstudio", {f"shop/{name}": None, "export.json": [task]})
    assert (list(rows), rejects) == ([f"shop/{name}"], [])


def test_ppocrlabel_placeholders_are_ignored_and_dragged_rectangles_upright(read):
    regions = [{"transcription": text, "points": QUAD} for text in ("待识别", "无法识别", "NULL", "TEMPORARY")]
    drags = [(10, 20, 90, 40), (90, 20, 10, 40), (10, 40, 90, 20), (90, 40, 10, 20)]
    regions += [{"transcription": "a", "points": [[x, y], [u, y], [u, v], [x, v]]} for x, y, u, v in drags]
    upside_down = [[90, 41], [10, 40], [10, 20], [90, 20]]
    regions.append({"transcription": "b", "points": upside_down})
    rows, _ = read("paddle", {"a.jpg": None, "Label.txt": f"a.jpg\t{json.dumps(regions)}"})
    assert words(rows["a.jpg"]) == [("ignored", QUAD)] * 4 + [("a", QUAD)] * 4 + [("b", upside_down)]


def test_rectangles_given_backwards_are_upright_in_other_formats(read):
    value = {"x": 45, "y": 40, "width": -40, "height": -20, "text": ["a"]}
    result = {"id": "a", "original_width": 200, "original_height": 100, "value": value}
    task = {"data": {"ocr": "a.jpg"}, "annotations": [{"result": [result]}]}
    for format in ("labelstudio", "icdar2013"):
        rows, _ = read(format, {"a.jpg": None, "export.json": [task], "a.txt": '90 40 10 20 "a"'})
        assert words(rows["a.jpg"]) == [("a", QUAD)]


@pytest.mark.parametrize("order", [np.arange(14), np.arange(14)[::-1], np.roll(np.arange(14)[::-1], 1)])
@pytest.mark.parametrize("step", [3, 20])
def test_ctw1500_outlines_in_either_direction(read, order, step):
    top = [[10 + step * at, 30 + abs(at - 3)] for at in range(7)]
    outline = top + [[x, y + 20] for x, y in reversed(top)]
    line = ",".join(map(str, np.array(outline)[order].flat))
    assert words(read("ctw1500", {"1.jpg": None, "1.txt": f"{line},####a"})[0]["1.jpg"]) == [("a", outline)]


def coco_polygons(read, key, polygons):
    anns = {
        number: {"image_id": 7, key: np.ravel(points).tolist(), "utf8_string": "word", "legibility": "legible"}
        for number, points in enumerate(polygons)
    }
    stored = {"imgs": {"7": {"id": 7, "file_name": "a.jpg"}}, "anns": anns}
    return [polygon for _, polygon in words(read("cocotext", {"a.jpg": None, "l.json": stored})[0]["a.jpg"])]


@pytest.mark.parametrize("outline", [ARCH, *(RotatedBox(99, 50, 80, 20, angle).corners() for angle in (0, 60, -60))])
def test_a_coco_text_mask_may_start_anywhere_and_run_either_way(read, outline):
    masks = [np.roll(outline, shift, axis=0)[::step] for shift in range(len(outline)) for step in (1, -1)]
    assert np.allclose(coco_polygons(read, "mask", masks), outline)


def test_coco_text_keeps_a_point_order_that_says_the_direction(read):
    upward, upside_down = (RotatedBox(99, 50, 80, 20, angle).corners() for angle in (90, 180))
    assert np.allclose(coco_polygons(read, "polygon", [upward, upside_down]), [upward, upside_down])
    assert np.allclose(coco_polygons(read, "mask", [upward]), upward)


def test_a_coco_text_mask_with_uneven_sides_is_not_sheared(read):
    [polygon] = coco_polygons(read, "mask", [[[10, 20], [30, 19], [70, 19], [90, 20], [90, 40], [10, 40]]])
    assert np.array(polygon)[[0, 3, 4, 7]].tolist() == QUAD


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"ignore": "false"}, "ignore is not true or false"),
        ({"polygon": [[10**400, 0], *QUAD]}, "beyond 10,000,000"),
        ({"polygon": [[1e300, 0], *QUAD]}, "beyond 10,000,000"),
        ({"polygon": [[x, y, 1] for x, y in QUAD]}, "not a pair"),
        ({"polygon": None, "box": RotatedBox(9, 9, 10**400, 9, 0)._asdict()}, "beyond 10,000,000"),
        ({"polygon": None, "box": RotatedBox(9, 9, -9, 9, 0)._asdict()}, "not positive"),
        ({"text": 7}, "not a string"),
        ({"text": "\ud800"}, "not valid Unicode"),
    ],
)
def test_a_wrong_value_is_rejected_with_its_reason(read, fault, reason):
    good = {"text": "a", "polygon": QUAD}
    rows, [reject] = read("jsonl", {"a.jpg": None, "l.jsonl": {"path": "a.jpg", "words": [good | fault, good]}})
    assert words(rows["a.jpg"]) == [("a", QUAD)] and reason in reject


def test_unread_text_is_ignored_and_not_learned_as_background(read):
    rows, _ = read("jsonl", {"a.jpg": None, "l.jsonl": {"path": "a.jpg", "words": [], "unread": [{"polygon": QUAD}]}})
    assert words(rows["a.jpg"]) == [("ignored", QUAD)]


def test_transcripts_give_each_image_its_whole_text(read):
    rows, _ = read("transcripts", {"a.jpg": None, "b.jpg": None, "truth.json": {"a.jpg": "two\nlines", "b.jpg": ""}})
    assert [words(row) for row in rows.values()] == [[("two lines", None)], []]


def test_archives_stay_inside_their_folder_and_damage_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as zipped:
        zipped.writestr("../../out.txt", "a")
    with tarfile.open(tmp_path / "set.tar.xz", "w:xz") as tar:
        tar.add(tmp_path / "set.zip", "/inner/kept")
        (link := tarfile.TarInfo("link")).type, link.linkname = tarfile.SYMTYPE, "inner"
        tar.addfile(link)
    for name, expected in (("set.zip", "out.txt"), ("set.tar.xz", "inner/kept")):
        folder = archives.unpacked(str(tmp_path / name), str(tmp_path / "staging"))
        assert [entry.relative for entry in files.walk(folder)] == [expected]
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:60])
        with pytest.raises(SpotError, match="not a whole"):
            archives.unpacked(str(tmp_path / name), str(tmp_path / "staging"))


@pytest.mark.parametrize(("format", "images", "labels"), [("synthtext", 9, 106), ("ccpd", 120, 120)])
def test_the_real_samples(shared_data, format, images, labels):
    rows = list(formats.rows(format, list(formats.READERS[format](Source(str(shared_data / format))))))
    assert (len(rows), sum(len(row["words"]) for row in rows)) == (images, labels)


@pytest.mark.parametrize("line", [LINE.replace(",", ";") + ";a", LINE.replace(",", "\t") + "\ta"])
def test_an_image_with_only_bad_labels_is_not_taken_to_be_without_text(read, line):
    rows, rejects = read("icdar", {"a.jpg": None, "a.txt": line, "blank.jpg": None, "blank.txt": ""})
    assert list(rows) == ["blank.jpg"]
    assert rejects == ["all of its labels were rejected", "a polygon needs four points or more"]


def test_a_coco_image_without_a_name_is_pointed_out(read):
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": None}]
    with pytest.raises(SpotError, match="image 2 lacks its id or its file_name"):
        read("curved-synthtext", {"a.jpg": None, "l.json": {"images": images}})


@pytest.mark.parametrize(("format", "before"), [("icdar", ""), ("mlt", "Latin,"), ("ctw1500", "####")])
def test_an_empty_last_column_is_not_learned_as_commas(read, format, before):
    line = f"{LINE},{before}so"
    contents = {"a.jpg": None, "a.txt": f"{line},\n" * 3, "b.jpg": None, "b.txt": f"{line},\n{line},\n{line}"}
    rows, [reason] = read(format, contents)
    assert list(rows) == ["b.jpg"] and "empty last column" in reason
    assert [text for text, _ in words(rows["b.jpg"])] == ["so,", "so,", "so"]
