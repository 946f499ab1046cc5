import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from spotting import RotatedBox
from spotting.data.labels import Label
from spotting.evaluation import report
from spotting.evaluation.protocols import STANDARD
from spotting.evaluation.summary import Judged, summarise

BOX = RotatedBox(50, 50, 60, 20, 0).corners()
MARKUP = "</title><script>document.title = 'ran'</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def word(text, shift=0):
    return {"text": text, "polygon": (BOX + shift).tolist()}


def test_the_report_reaches_every_image_and_keeps_text_as_text(tmp_path, monkeypatch):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    monkeypatch.setattr(report, "IMAGES_PER_PAGE", 15)
    judged = [Judged.of(f"{n:02}.jpg", "icdar", [Label("ok", BOX)], [word("ok")], STANDARD) for n in range(18)]
    labels = [Label(MARKUP, BOX), Label("lost", BOX + 100)]
    judged.append(Judged.of("<b>.jpg", "icdar", labels, [word("出口"), word(MARKUP, 200)], STANDARD))
    judged.append(Judged.of("page.jpg", "transcripts", [Label("one two", None)], [word("one")], STANDARD))
    about = {"model": "m@1", "model_name": "<m>", "data": "abc", "data_location": "/shards", "split": "test"}
    thumbnail = report.Thumbnail.of(np.zeros((1500, 3000, 3), np.uint8), len(judged))
    for location, html in report.pages(f"{tmp_path}/a #1.html", about | summarise(judged), judged, lambda _: thumbnail):
        Path(location).write_text(html, "utf-8")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "a #1.html").as_uri())
        assert page.title() == "<m> on /shards"
        expect(page.locator("#about")).to_contain_text("/shards (abc)")
        assert page.locator("#totals tbody").inner_text().split() == [
            "right",
            "18",
            "misread",
            "1",
            "missed",
            "1",
            "false",
            "1",
        ]
        names = page.locator("bdi").all_inner_texts()
        assert names[:2] == ["<b>.jpg", "page.jpg"]

        worst = page.locator("details").first
        assert worst.locator("td").all_inner_texts() == [MARKUP, "出口", "lost", "", "", MARKUP]
        worst.get_by_role("cell", name="lost").hover()
        picture, outline = worst.locator("img").bounding_box(), worst.locator(".lit.missed").bounding_box()
        centre = (outline["x"] + outline["width"] / 2 - picture["x"]) / picture["width"]
        assert centre == pytest.approx(150 / 3000, abs=0.002)

        page.get_by_label("With").select_option("missed")
        expect(page.locator("details:visible")).to_have_count(2)
        page.get_by_label("Name or word").fill("TWO")
        expect(page.locator("details:visible bdi")).to_have_text(["page.jpg"])
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.get_by_role("link", name="2").click()
        expect(page.locator("bdi")).to_have_count(5)
        assert sorted(names + page.locator("bdi").all_inner_texts()) == sorted(image.id for image in judged)
        assert all(url.startswith(("data:", tmp_path.as_uri())) for url in requests)
