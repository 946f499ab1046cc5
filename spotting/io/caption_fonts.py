"""A font for each caption, from those that systems commonly have. Pillow's own has little more than ASCII."""

from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

type Face = ImageFont.FreeTypeFont | ImageFont.ImageFont

_NAMES = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc"),  # Linux
    *("Arial Unicode.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf"),  # macOS and Windows
)
_UNASSIGNED = "\U0010fffd"


def captioned(text: str, size: int) -> tuple[str, Face]:
    """The font that has the most of the text, and the text with a question mark for each character that it lacks."""
    if text.isascii():
        return text, _default(size)
    face = max(_faces(size), key=lambda face: sum(_has(face, character) for character in text))
    return "".join(character if _has(face, character) else "?" for character in text), face


_default = cache(ImageFont.load_default)


@cache
def _faces(size: int) -> list[Face]:
    names, faces = list(_NAMES), [_default(size)]
    if (matplotlib := find_spec("matplotlib")) and matplotlib.origin:
        names.insert(0, str(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"))
    for name in names:
        with suppress(OSError):
            faces.append(ImageFont.truetype(name, size))
    return faces


@lru_cache(maxsize=100_000)
def _has(face: Face, character: str) -> bool:
    return bytes(face.getmask(character)) != bytes(face.getmask(_UNASSIGNED)) or character == " "
