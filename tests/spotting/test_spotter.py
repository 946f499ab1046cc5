import io
import json
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from spotting import ImageError, SpotError, Spotter
from spotting.inference.export import export_graphs
from spotting.models.folder import CONFIG, SHIPPED, WEIGHTS, ModelFolder
from spotting.synth.renderer import Renderer
from tests.helpers import sign, wrap_angle

STREET = sign({(110, 50): "Fresh", (260, 50): "Coffee", (110, 130): "OPEN", (260, 130): "24/7"})[0]


def centres(result):
    return [(word.text, word.box.cx, word.box.cy) for word in result.words]


def assert_words_at(result, expected):
    assert len(result.words) == len(expected)
    for text, x, y in expected:
        assert any(read == text and np.hypot(cx - x, cy - y) < 12 for read, cx, cy in centres(result)), (text, x, y)


def test_every_kind_of_input_gives_the_same_words(spotter, tmp_path):
    STREET.save(path := tmp_path / "street.png")
    results = [spotter.read(source) for source in (path, str(path), path.read_bytes(), STREET, np.asarray(STREET))]
    results += spotter.read_many([path, STREET])
    assert results[0].text == "Fresh Coffee\nOPEN 24/7"
    assert all(result.words == results[0].words for result in results)
    assert (results[0].path, results[2].path, results[2].version) == (str(path), None, None)


@pytest.mark.parametrize("angle", range(-150, 181, 30))
def test_text_is_read_at_any_angle(spotter, angle):
    result = spotter.read(STREET.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white"))
    assert result.text == "Fresh Coffee\nOPEN 24/7"
    assert all(abs(wrap_angle(word.box.angle - angle)) < 5 for word in result.words)


@pytest.mark.parametrize("height", [14, 60, 200, 420])
def test_text_is_read_at_any_size(spotter, height):
    assert spotter.read(sign({(700, 400): "EXIT"}, (1400, 800), height)[0]).text == "EXIT"


def test_a_crowded_page_loses_no_word(spotter):
    places = {(70 + 110 * column, 20 + 32 * row): "market" for row in range(40) for column in range(12)}
    assert_words_at(spotter.read(sign(places, (1360, 1300), 22)[0]), [("market", *place) for place in places])


def test_narrow_crops_of_a_page_keep_thin_and_doubled_letters(spotter):
    texts = ["fill", "little", "1111", "still", "skill", "will", "hills", "title", "2000", "little", "till", "book"]
    places = {(80 + 130 * (at % 6), 40 + 60 * (at // 6)): texts[at % 12] for at in range(36)}
    assert spotter.read(sign(places, (820, 400), 30)[0]).text.lower().split() == list(places.values())


@pytest.mark.parametrize("is_tall", [True, False])
def test_a_long_image_gives_each_word_once(spotter, is_tall):
    order = 1 if is_tall else -1
    places = {(128, along)[::order]: "EXIT" for along in (100, 2048, 4096, 11_900)}
    result = spotter.read(sign(places, (256, 12_000)[::order], 30)[0])
    assert_words_at(result, [("EXIT", *place) for place in places])


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (500, 1), (16, 200), (33, 33), (640, 480)])
def test_blank_images_of_any_shape_have_no_words(spotter, size):
    result = spotter.read(Image.new("RGB", size, "white"))
    assert (result.words, result.text, result.width, result.height) == ([], "", *size)


def test_a_bad_image_costs_only_itself(spotter, tmp_path):
    results = list(spotter.read_many([b"junk", STREET, tmp_path / "gone.jpg", np.zeros((4, 4, 3))]))
    assert [bool(result.error) for result in results] == [True, False, True, True]
    with pytest.raises(ImageError, match=r"gone\.jpg: no such file"):
        spotter.read(tmp_path / "gone.jpg")


def test_awkward_files(spotter, shared_data):
    for name, expected in json.loads((shared_data / "awkward/expected.json").read_text()).items():
        [result] = spotter.read_many([shared_data / "awkward" / name])
        assert bool(result.error) == (expected == "error"), name
        assert_words_at(result, [] if result.error else expected)


@pytest.mark.parametrize(("is_fresh", "count"), [(False, 8), pytest.param(True, 40, marks=pytest.mark.long)])
def test_fresh_and_shipped_graphs_agree_with_pytorch(spotter, is_fresh, count):
    shipped = ModelFolder.find("glass-fast")
    folder = ModelFolder.from_files({name: shipped.contents()[name] for name in (CONFIG, WEIGHTS)})
    renderer = Renderer()
    scenes = [renderer.render(np.random.default_rng(seed), 640, 480).image for seed in range(count)]

    def words(reader):
        return {(index, word.text) for index, result in enumerate(reader.read_many(scenes)) for word in result.words}

    by_pytorch = words(Spotter.load(folder.path, device="cpu"))
    if is_fresh:
        export_graphs(folder)
    by_graphs = words(Spotter.load(folder.path, device="cpu") if is_fresh else spotter)
    # The two need not be equal: 8-bit ranges are measured at export, on scenes in the exporting machine's fonts.
    assert len(by_graphs & by_pytorch) >= 0.92 * max(len(by_graphs), len(by_pytorch)) > 100
    assert all(
        b"site-packages" not in graph.read_bytes() for graph in (folder if is_fresh else shipped).graphs.values()
    )


def test_reading_on_a_cpu_imports_nothing_heavy_and_reports_nothing():
    STREET.save(content := io.BytesIO(), "PNG")
    program = (
        "import sys; from spotting import Spotter; Spotter.load(device='cpu').read(sys.stdin.buffer.read()); "
        "print([name for name in ('torch', 'ray', 'mlflow', 'pyarrow', 'openvino_telemetry') if sys.modules.get(name)])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], input=content.getvalue()).strip() == b"[]"


def test_shipped_models_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 45e6


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({CONFIG: b"{"}, "not a model's config"),
        ({CONFIG: b'{"format_version": 99}'}, "later release"),
        ({WEIGHTS: b"x"}, "damaged"),
    ],
)
def test_a_damaged_model_is_named(damage, message):
    folder = ModelFolder.from_files(ModelFolder.find("glass-fast").contents() | damage)
    with pytest.raises(SpotError, match=message):
        Spotter.load(folder.path).read(STREET)


def test_a_result_does_not_depend_on_what_is_read_beside_it(spotter):
    short, wide = sign({(60, 40): "EXIT"}, (120, 80))[0], sign({(900, 40): "INTERNATIONALISATION" * 2}, (1800, 80))[0]
    assert list(spotter.read_many([wide, short, wide, short]))[1::2] == [spotter.read(short)] * 2


@pytest.mark.long
def test_memory_levels_off_over_images_of_many_sizes(spotter):
    def after(count):
        sizes = rng.integers(100, 1500, (count, 2)).tolist()
        assert not any(result.error for result in spotter.read_many(STREET.resize(size) for size in sizes))
        return psutil.Process().memory_info().rss

    rng = np.random.default_rng(0)
    warm = after(600)
    assert after(900) < 1.1 * warm


@pytest.mark.parametrize("tilt", [-3, 3])
def test_a_nearly_vertical_word_keeps_its_corner_order_and_a_tall_one_stays_upright(spotter, tilt):
    level = sign({(400, 60): "SUPERMARKET"}, (800, 120), 54)[0]
    [word] = spotter.read(level.rotate(90 + tilt, Image.Resampling.BICUBIC, expand=True, fillcolor="white")).words
    assert word.text == "SUPERMARKET" and word.box.angle == pytest.approx(90 + tilt, abs=2)
    assert word.polygon[0][0] < word.polygon[-1][0] and word.polygon[0][1] > word.box.cy
    [digit] = spotter.read(sign({(200, 100): "11"}, height=120)[0].rotate(tilt, fillcolor="white")).words
    assert digit.text == "11" and abs(digit.box.angle) < 10
