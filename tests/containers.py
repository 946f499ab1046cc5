"""Documents and archives with known words."""

import io
import tarfile
import warnings
import zipfile

from tests.helpers import sign


def picture(text: str, format: str = "PNG") -> bytes:
    sign({(200, 100): text})[0].save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def document(texts, format: str = "PDF", **options) -> bytes:
    """A scanned page for each text."""
    first, *others = (sign({(200, 100): text})[0] for text in texts)
    first.save(buffer := io.BytesIO(), format, save_all=True, append_images=others, **options)
    return buffer.getvalue()


def archive(name: str, members) -> bytes:
    """Of the kind that `name` says, from pairs of a member's name and its content."""
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped, warnings.catch_warnings(action="ignore"):
            for member, content in members:
                zipped.writestr(member, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{name.partition('.tar')[2].lstrip('.')}") as tar:
        for member, content in members:
            (info := tarfile.TarInfo(member)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()
