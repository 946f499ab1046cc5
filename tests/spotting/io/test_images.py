import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image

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


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_shows(images.decode(saved(PICTURE.transpose(STORED[orientation]), format, exif=exif)), GREY)


def test_stored_pixels_ignore_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_shows(images.decode(saved(PICTURE, "JPEG", exif=exif), as_stored=True), GREY)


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
        (saved(PICTURE, "TIFF", save_all=True, append_images=[PICTURE]), "several pages"),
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
