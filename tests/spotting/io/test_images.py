import io
import subprocess
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin

from spotting import ImageError
from spotting.io import files, images
from tests.helpers import sign

PICTURE = sign({(120, 60): "MARKET"})[0]
GREY = np.asarray(PICTURE.convert("L"))
# What a camera stores for each EXIF orientation, given the upright picture.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def saved(picture, format, **options) -> bytes:
    picture.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def assert_shows(image, grey):
    assert image.shape == (*grey.shape, 3)
    assert np.abs(image.astype(int) - grey[..., None]).mean() < 1.5


def turned(orientation, format) -> bytes:
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PICTURE.transpose(STORED[orientation]) if orientation in STORED else PICTURE
    if format != "HEIF":
        return saved(stored, format, exif=exif)
    heif = pillow_heif.from_pillow(stored)
    heif.save(buffer := io.BytesIO(), quality=90, exif=exif.tobytes())
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_viewed_and_the_stored_picture_agree(orientation, format):
    content = turned(orientation, format)
    assert_shows(images.decode(content), GREY)
    stored = images.decode(content, as_stored=True)
    is_turned = orientation in STORED and format != "HEIF"
    assert_shows(stored, np.asarray(Image.fromarray(GREY).transpose(STORED[orientation])) if is_turned else GREY)
    assert images.checked_size(content) == stored.shape[1::-1]
    rows, columns = np.nonzero(GREY < 30)
    x, y, _ = (images.viewed_to_stored(content) @ [columns + 0.5, rows + 0.5, np.ones(len(rows))]).astype(int)
    assert stored[y, x].mean() < 30


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "GIF"), ("P", "PNG"), ("RGB", "BMP"), ("RGB", "AVIF"), ("F", "TIFF")],
)
def test_modes_and_formats_look_alike(mode, format):
    assert_shows(images.decode(saved(PICTURE.convert(mode), format)), GREY)


def test_heic():
    pillow_heif.from_pillow(PICTURE).save(buffer := io.BytesIO(), quality=90)
    assert_shows(images.decode(buffer.getvalue()), GREY)


@pytest.mark.parametrize("gain", [16, 257])
def test_deep_images_are_rescaled_not_clipped(gain):
    assert_shows(images.decode(saved(Image.fromarray(GREY.astype(np.uint16) * gain), "PNG")), GREY)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize(("ink", "expected"), [("black", GREY), ("white", 255 - GREY)])
def test_letters_held_only_in_alpha_show(mode, ink, expected):
    picture = Image.new(mode, PICTURE.size, ink)
    picture.putalpha(Image.fromarray(255 - GREY))
    assert_shows(images.decode(saved(picture, "PNG")), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (saved(PICTURE, "JPEG")[:1500], "damaged"),
        (saved(PICTURE, "PNG")[:1500], "damaged"),
        (saved(PICTURE, "TIFF", save_all=True, append_images=[PICTURE]), "has 2 pages"),
        (b"P4 17000 17000\n", "256 megapixels"),
        (b"P4 90000 90000\n", "256 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(content, cause):
    for open_image in (images.decode, images.checked_size):
        with pytest.raises(ImageError, match=cause):
            open_image(content)


def test_listing_goes_by_extension_and_follows_each_link_once(tmp_path):
    (tmp_path / "deep [1]").mkdir()
    for name in ("a.JPG", "deep [1]/b*.png", "bare", "notes.txt", ".DS_Store"):
        (tmp_path / name).touch()
    (tmp_path / "deep [1]/loop").symlink_to(tmp_path)
    entries, skipped = files.list_images(str(tmp_path))
    assert ([entry.relative for entry in entries], skipped) == (["a.JPG", "bare", "deep [1]/b*.png"], 2)
    assert len(files.list_images(str(tmp_path / "deep [1]" / "b*.png"))[0]) == 1


def test_links_that_point_at_each_other_and_macos_attributes_stop_nothing(tmp_path):
    (tmp_path / "__MACOSX").mkdir()
    for name in ("a.jpg", "._a.jpg", "__MACOSX/b.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "x.jpg").symlink_to("y.jpg")
    (tmp_path / "y.jpg").symlink_to("x.jpg")
    entries, skipped = files.list_images(str(tmp_path))
    assert ([entry.relative for entry in entries], skipped) == (["a.jpg", "x.jpg", "y.jpg"], 2)
    with pytest.raises(ImageError, match="symbolic links"):
        images.fetch(entries[1].path)


def contrast(image) -> float:
    return image[GREY > 250].mean() - image[GREY < 5].mean()


@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("fault", ["dim", "offset", "hot pixels", "dead pixels", "glint", "noise"])
def test_16_bit_text_keeps_its_contrast(fault, channels, extension):
    values = GREY.astype(np.uint16) + (30_000 if fault in ("offset", "dead pixels", "noise") else 0)
    if fault.endswith("pixels"):
        values[::37, ::41] = 65535 * (fault == "hot pixels")
    if fault == "glint":
        values[150:158, 300:308] = 65535
    if fault == "noise":
        values += np.random.default_rng(0).integers(0, 30, values.shape, np.uint16)
    planes = [values, values, values, np.full_like(values, 65535)][:channels]
    assert contrast(images.decode(cv2.imencode(extension, np.dstack(planes))[1].tobytes())) > 120


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_is_judged_by_its_data_and_not_by_its_end_marker(mode, options):
    whole = saved(PICTURE.convert(mode), "JPEG", **options)
    for content in (whole[:-2], whole + b"a motion photo's film", whole + bytes(999)):
        assert_shows(images.decode(content), GREY)
        assert_shows(images.decode(content, as_stored=True), GREY)
    cut = whole[: len(whole) * 2 // 3]
    for content in (cut, cut + b"\xff\xd9", cut + bytes(9999)):
        for open_image in (images.decode, images.checked_size):
            with pytest.raises(ImageError, match="damaged"):
                open_image(content)


@pytest.mark.parametrize("order", [1, -1])
def test_a_tiff_is_read_without_its_thumbnail(order):
    with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as tiff:
        for picture, kind in [(PICTURE, 0), (PICTURE.reduce(4), 1)][::order]:
            picture.save(tiff, "TIFF", tiffinfo={254: kind})
            tiff.newFrame()
    assert_shows(images.decode(buffer.getvalue()), GREY)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_read_at_its_first_frame(format):
    assert_shows(images.decode(saved(PICTURE, format, save_all=True, append_images=[PICTURE.rotate(180)])), GREY)


def test_a_heic_is_read_at_its_primary_image():
    heif = pillow_heif.from_pillow(PICTURE.rotate(180))
    heif.add_from_pillow(PICTURE)
    heif.save(buffer := io.BytesIO(), quality=90, primary_index=1)
    assert_shows(images.decode(buffer.getvalue()), GREY)


def test_a_picture_of_several_strips_is_whole():
    tall = np.tile(GREY, (60, 1))
    assert_shows(images.decode(saved(Image.fromarray(tall), "BMP")), tall)


@pytest.mark.filterwarnings("error")
def test_pillows_limit_neither_holds_us_nor_stays_changed():
    usual = Image.MAX_IMAGE_PIXELS
    assert images.decoding_bytes(b"P4 15000 15000\n") == 8 * 15000**2
    assert usual == Image.MAX_IMAGE_PIXELS


def test_importing_changes_nothing_in_the_process():
    program = """
import os, warnings, numpy, cv2, shapely, fsspec
from PIL import Image
state = lambda: (Image.MAX_IMAGE_PIXELS, dict(os.environ), list(warnings.filters), cv2.getNumThreads())
before = state()
from spotting import *
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
