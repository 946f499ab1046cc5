import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from spotting.models.dense import search


@pytest.mark.parametrize("square", [2, 3])
def test_a_fine_checkerboard_is_not_searched_all_over_and_a_label_on_it_is_read(spotter, monkeypatch, square):
    rows, columns = np.mgrid[:600, :700] // square
    picture = Image.fromarray(((rows + columns) % 2 * 255).astype(np.uint8)).convert("RGB")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((300, 300, 400, 330), "white")
    pen.text((315, 305), "Station", "black", ImageFont.load_default(16))
    detect, searched = search._detect, []
    monkeypatch.setattr(
        search, "_detect", lambda engine, seen: searched.append(seen.shape[0] * seen.shape[1]) or detect(engine, seen)
    )
    assert spotter.read(picture).text == "Station" and sum(searched) < 3 * rows.size
