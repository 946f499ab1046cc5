import io
import json
import subprocess
import sys
import threading

import pytest
from PIL import Image

from spotting import ImageError
from spotting.io import containers, files, images, pages, sources
from spotting.io.threads import Budget
from tests.containers import archive, document, picture
from tests.helpers import spot

TEXTS = ["MARKET", "Bakery", "EXIT"]


def written(path, content) -> str:
    path.write_bytes(content)
    return str(path)


def read(spotter, path):
    return [(one.path.removeprefix(path), one.error or one.text) for one in spotter.read_many([path])]


def typeset(points: int, trailer: bytes = b"") -> bytes:
    """A letter-sized page of Helvetica. PDFium rebuilds the table of objects that it lacks."""
    return b"""%%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R 9 0 R]/Count 2>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <<>> stream
BT /F %d Tf 72 700 Td (Market) Tj ET
endstream endobj
trailer <</Root 1 0 R%s>>
""" % (points, trailer)


@pytest.mark.parametrize(("name", "format"), [("a.pdf", "PDF"), ("a.TIF", "TIFF"), ("bare", "PDF"), ("a.jpg", "TIFF")])
def test_a_document_gives_each_page_at_its_own_size(spotter, tmp_path, name, format):
    path = written(tmp_path / name, content := document(TEXTS, format, resolution=137))
    assert read(spotter, path) == [(f"#page={number}", text) for number, text in enumerate(TEXTS, 1)]
    second = spotter.read(f"{path}#page=2")
    assert (second.width, second.height, second.draw().size) == (400, 200, (400, 200))
    assert second == spotter.read(path, page=2) and second.words == spotter.read(content, page=2).words
    assert pages.count(content) == 3 and sources.decoding_bytes(pages.Page(content, 1)) >= 3 * 400 * 200
    for source in (path, content):
        with pytest.raises(ImageError, match="has 3 pages"):
            spotter.read(source)
        with pytest.raises(ImageError, match="no page 4; the file has 3"):
            spotter.read(source, page=4)


def test_a_document_of_one_page_needs_no_number(spotter, tmp_path):
    assert spotter.read(written(tmp_path / "a.pdf", document(["EXIT"]))).path.endswith("a.pdf#page=1")
    assert spotter.read(written(tmp_path / "a.tif", document(["EXIT"], "TIFF"))).path.endswith("a.tif")
    assert spotter.read(document(["EXIT"])).text == spotter.read(picture("EXIT"), page=1).text == "EXIT"


def test_6_point_type_is_read_and_a_bad_page_fails_alone(spotter, tmp_path):
    first, second = read(spotter, written(tmp_path / "a.pdf", typeset(6)))
    assert first == ("#page=1", "Market") and second[1].startswith("damaged page")


def test_a_scan_with_a_damaged_image_is_not_a_blank_page(spotter, tmp_path):
    content = document(TEXTS)
    start = content.index(b"\xff\xda", content.index(b"\xff\xd9")) + 600
    path = written(tmp_path / "a.pdf", content[:start] + b"\xff\xd9" + content[start + 2 :])
    assert [text.partition(":")[0] for _, text in read(spotter, path)] == ["MARKET", "damaged image", "EXIT"]


def test_a_cut_tiff_keeps_its_first_pages(spotter, tmp_path):
    content = document(TEXTS, "TIFF")
    texts = [text for _, text in read(spotter, written(tmp_path / "a.tif", content[: len(content) // 2]))]
    assert texts[0] == "MARKET" and len(texts) > 1 and all(text.startswith("damaged") for text in texts[1:])


def test_a_file_at_fault_gets_one_error(spotter, tmp_path, monkeypatch):
    lock = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>" % (b"o" * 32, b"u" * 32)
    monkeypatch.setattr(images, "MAX_PAGES", 2)
    faults = {
        "locked.pdf": (typeset(6, lock), "encrypted"),
        "broken.pdf": (b"%PDF-1.4 and no more", "damaged PDF"),
        "page.pdf": (b"<html>", "not an image"),
        "long.pdf": (document(TEXTS), "limit of 2 pages"),
        "long.tif": (document(TEXTS, "TIFF"), "limit of 2 pages"),
        "page.zip": (b"<html>", "damaged archive"),
        "page.tar": (b"<html>", "not a tar"),
    }
    for name, (content, cause) in faults.items():
        [(fragment, error)] = read(spotter, written(tmp_path / name, content))
        assert not fragment and cause in error, name


@pytest.mark.parametrize("name", ["a#1.zip", "a#1.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_gives_each_image(spotter, tmp_path, name):
    members = [
        ("../深い/a#b.png", picture("MARKET")),
        ("a.json", b"{}"),
        ("__MACOSX/._a.png", b"x"),
        ("twice.jpg", picture("OPEN", "JPEG")),
        ("twice.jpg", picture("EXIT", "JPEG")),
        ("scan.pdf", document(TEXTS[:2])),
        ("inner.zip", b"x"),
        ("empty.png", b""),
    ]
    path = written(tmp_path / name, archive(name, members))
    expected = [
        ("#../深い/a#b.png", "MARKET"),
        ("#twice.jpg", "OPEN"),
        ("#twice.jpg#copy=2", "EXIT"),
        ("#scan.pdf#page=1", "MARKET"),
        ("#scan.pdf#page=2", "Bakery"),
        ("#inner.zip", "an archive inside an archive is not opened"),
        ("#empty.png", "the file is empty"),
    ]
    assert read(spotter, path) == expected
    assert [(fragment, spotter.read(path + fragment).text) for fragment, _ in expected[:5]] == expected[:5]
    assert images.decode(sources.encoded(f"{path}#scan.pdf#page=2")).shape == (200, 400, 3)
    with pytest.raises(ImageError, match="no such image"):
        spotter.read(f"{path}#gone.png")


@pytest.mark.parametrize("end", [3 * 1536, 3 * 1536 + 100, 3 * 1536 + 700])
def test_a_cut_tar_says_so_wherever_it_is_cut(tmp_path, end):
    whole = archive("a.tar", [(f"{number}.png", bytes([1]) * 1000) for number in range(5)])
    *good, last = containers.contents(files.describe(written(tmp_path / "a.tar", whole[:end])))
    assert [ref.member for ref in good] == ["0.png", "1.png", "2.png"]
    assert last.member is None and "damaged archive" in last.error


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("MAX_MEMBERS", 2, "limit of 2 members"), ("ALWAYS_ALLOWED_BYTES", 0, "200 times")]
)
def test_an_archive_is_held_to_its_limits(tmp_path, monkeypatch, name, limit, value, cause):
    path = written(tmp_path / name, archive(name, [(f"{number}.bmp", bytes(10**6)) for number in range(3)]))
    monkeypatch.setattr(containers, limit, value)
    assert cause in list(containers.contents(files.describe(path)))[-1].error


@pytest.mark.parametrize("inner", ["", "photos"])
def test_a_zip_url_keeps_whole_names(spotter, tmp_path, inner):
    path = written(tmp_path / "a.zip", archive("a.zip", [("photos/exit.png", picture("EXIT"))]))
    [entry] = files.walk(files.absolute(f"zip://{inner}::{path}"))
    assert entry.path == f"zip://photos/exit.png::{path}" and entry.relative.endswith("exit.png")
    assert spotter.read(entry.path).text == "EXIT"


def test_the_command_reads_and_draws_pages_and_members(tmp_path):
    (lake := tmp_path / "lake").mkdir()
    written(lake / "a.pdf", document(TEXTS[:2]))
    written(lake / "b.tar", archive("b.tar", [("../../out.png", picture("EXIT")), ("out.cls", b"1")]))
    done = spot("read", lake, f"{lake}/a.pdf#page=2", "--json", "--draw", tmp_path / "drawn")
    assert [json.loads(line)["text"] for line in done.stdout.splitlines()] == [*TEXTS, "Bakery"]
    assert done.stderr.startswith("4 images, 0 failed, 1 other files") and done.stderr.count("\n") == 1
    assert sorted(path.name for path in tmp_path.rglob("*.jpg") if path.parent.name == "drawn") == [
        "a.pdf#page=1.words.jpg",
        "a.pdf#page=2.words-2.jpg",
        "a.pdf#page=2.words.jpg",
        "b.tar#.._.._out.png.words.jpg",
    ]


def test_a_large_image_waits_for_memory(spotter, monkeypatch):
    monkeypatch.setattr(sources, "_pixels_in_memory", budget := Budget(1000))
    asked, acquire = threading.Event(), budget.acquire
    with budget.reserved(1):
        monkeypatch.setattr(budget, "acquire", lambda amount: (asked.set(), acquire(amount)))
        reading = spotter.submit(picture("EXIT"), spotter.options)
        assert asked.wait(60) and not reading.done()
    assert reading.result().text == "EXIT"


@pytest.mark.long
def test_four_of_the_largest_images_are_read_in_3_gb(tmp_path):
    page = Image.new("RGBA", (15_800, 15_800), "white")
    page.paste(Image.open(io.BytesIO(picture("EXIT"))).resize((8000, 4000)))
    page.save(path := tmp_path / "large.png", compress_level=1)
    program = (
        "import sys; from spotting import Spotter; "
        "print(*{one.text for one in Spotter.load(device='cpu', threads=4).read_many(sys.argv[1:] * 4)}, "
        "open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    text, kilobytes = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    print(kilobytes)
    assert text == "EXIT" and int(kilobytes) * 1024 < 3e9
