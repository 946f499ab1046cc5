"""The web page and the API's reference, in Chromium with no network."""

import io
import itertools
import json
import shutil

import httpx
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps
from playwright.sync_api import expect, sync_playwright

from spotting_pipelines.serving import schema
from tests.helpers import sign

TOKEN = "a tökén for tests"
SIGN = sign({(120, 60): "MARKET"})[0]
expect.set_options(timeout=30_000)


def saved(picture, format, **options) -> bytes:
    picture.copy().save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def document(format: str) -> bytes:
    return saved(SIGN, format, save_all=True, append_images=[sign({(200, 100): "Bakery"})[0]])


@pytest.fixture(scope="module")
def url(api_server, spotter):
    with api_server(spotter) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=no_network)


@pytest.fixture
def page(browser, url):
    asked, errors = [], []
    with browser.new_context(permissions=["clipboard-read"], viewport={"width": 1000, "height": 700}) as context:
        page = context.new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
    assert not errors and all(one.removeprefix("blob:").startswith("http://127.0.0.1:") for one in asked)


def choose(page, content, name="picture"):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def show_row(page, texts, unread=0):
    """The service's reply is replaced by one with these words, in a dense grid."""
    corners = [(10 + 38 * (at % 10), 5 + 9 * (at // 10)) for at in range(len(texts) + unread)]
    regions = [{"polygon": [[x, y], [x + 35, y], [x + 35, y + 7], [x, y + 7]]} for x, y in corners]
    words = [region | {"text": text, "score": 0.9} for region, text in zip(regions, texts, strict=False)]
    row = {"words": words, "unread": regions[len(texts) :], "text": " ".join(texts), "model": "a model"}
    page.route("**/v1/read?*", lambda route: route.fulfill(json=row), times=1)
    choose(page, saved(SIGN, "PNG"))
    expect(page.locator("#words td").first).to_have_text(texts[0])


def boxes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(one => one.getBoundingClientRect().toJSON())")


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_a_page_is_picked_by_its_number(url, format):
    def read(**parameters):
        return httpx.post(f"{url}/v1/read", content=document(format), params=parameters, timeout=60)

    assert [read(page=number).json()["text"] for number in (1, 2)] == ["MARKET", "Bakery"]
    for refusal, reason in ((read(), "2 pages"), (read(page=3), "has 2"), (read(page=0), "page")):
        assert refusal.status_code == 400 and reason in refusal.json()["error"]


def test_the_schema_has_every_column_of_a_reply(url):
    row = httpx.post(f"{url}/v1/read", content=saved(SIGN, "PNG"), timeout=60).json()
    assert "unread" in row and schema.Row.model_validate(row).model_dump() == row


def test_the_reference_needs_no_network(page):
    page.get_by_role("link", name="API").click()
    for name in ("POST /v1/read", "cropped", "page", "unread", "list of Region", "503"):
        expect(page.get_by_text(name, exact=True).first).to_be_visible()


def test_outlines_lie_on_words_that_can_be_seen_in_every_format(page):
    pillow_heif.register_heif_opener()
    turn = Image.Exif()
    turn[ExifTags.Base.Orientation] = 6
    white_on_clear = Image.new("RGBA", SIGN.size, "white")
    white_on_clear.putalpha(ImageOps.invert(SIGN.convert("L")))
    turned = saved(SIGN.transpose(Image.Transpose.ROTATE_90), "WEBP", exif=turn, lossless=True)
    for content in (saved(SIGN, "HEIF"), saved(SIGN, "TIFF"), turned, saved(white_on_clear, "PNG")):
        choose(page, content)
        expect(page.locator("#status")).to_contain_text("1 word,")
        [box] = boxes(page, "polygon")
        page.eval_on_selector("image", "image => image.decode()")
        clip = {"x": box["x"] + 20, "y": box["y"] + 15, "width": box["width"] - 40, "height": box["height"] - 30}
        inside = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("L"))
        assert (inside < 60).mean() > 0.1 and (inside > 200).mean() > 0.1


def test_a_dropped_pdf_has_pages_and_its_words_are_copied(page):
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "scan.pdf"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, list(document("PDF")))
    expect(page.locator("#words td").first).to_have_text("MARKET")
    expect(page.locator("#pages")).to_have_text("2")
    page.press("#next", "Enter")
    expect(page.locator("#words td").first).to_have_text("Bakery")
    page.click("#copy-text")
    assert page.evaluate("navigator.clipboard.readText()") == "Bakery"
    page.click("#copy-json")
    assert json.loads(page.evaluate("navigator.clipboard.readText()"))["text"] == "Bakery"


def test_words_and_names_stay_text_and_unread_text_is_grey(page):
    markup = "<img src=x onerror=document.title='run'>"
    show_row(page, [markup], unread=1)
    assert page.locator("img").count() == 0 and page.title() == "spotting"
    expect(page.locator("polygon.unread")).to_have_css("stroke", "rgb(128, 128, 128)")
    expect(page.locator("#status")).to_contain_text("1 more found but not read")
    choose(page, b"none", "<b>.png")
    expect(page.locator("#status")).to_have_text("<b>.png: not an image in a known format")


def test_each_script_gets_its_own_language(page):
    for text, language in (("北京烤鸭", "zh"), ("東京駅です", "ja"), ("서울역", "ko")):
        show_row(page, [text])
        expect(page.locator(f"#labels:lang({language}) text")).to_have_text(text)
        expect(page.locator(f"#words:lang({language})")).to_contain_text(text)


def test_labels_of_a_dense_page_never_cover_each_other_and_zooming_finds_room(page):
    show_row(page, [f"long-word-{number}" for number in range(200)])
    labels = boxes(page, "#labels rect")
    assert 20 < len(labels) < 200
    for a, b in itertools.combinations(labels, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) < 0.01
    page.locator("polygon").nth(155).click()
    expect(page.locator("tr.chosen")).to_contain_text("long-word-155")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert boxes(page, "polygon.chosen") == boxes(page, "polygon")[156:157]
    expect(page.locator("#labels")).to_contain_text("long-word-157")


def test_zoom_and_pan_by_keyboard_and_mouse_at_phone_width(page):
    page.set_viewport_size({"width": 360, "height": 640})
    show_row(page, ["word"])
    [fitted] = boxes(page, "image")
    assert page.evaluate("document.documentElement.scrollWidth") == 360 and 300 < fitted["width"] < 360
    page.press("#picture", "+")
    [zoomed] = boxes(page, "image")
    page.press("#picture", "ArrowLeft")
    page.mouse.move(100, zoomed["y"] + 60)
    page.mouse.down()
    page.mouse.move(130, zoomed["y"] + 60)
    page.mouse.up()
    assert zoomed["width"] == pytest.approx(1.5 * fitted["width"], abs=0.1)
    assert boxes(page, "image")[0]["x"] == pytest.approx(zoomed["x"] + 60 + 30, abs=0.1)
    page.press("#picture", "0")
    assert boxes(page, "image")[0]["width"] == pytest.approx(fitted["width"])


def test_a_wrong_token_is_called_wrong(page, api_server, spotter):
    with api_server(spotter, TOKEN) as url:
        page.goto(url)
        choose(page, saved(SIGN, "PNG"))
        expect(page.locator("#status")).to_have_text("Enter the API token.")
        for token, said in (("guess", "That API token is wrong."), (TOKEN, "1 word,")):
            page.keyboard.type(token)
            page.keyboard.press("Enter")
            expect(page.locator("#status")).to_contain_text(said)
