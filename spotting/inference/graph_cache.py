"""Compiled graphs, kept in the work folder: loading one takes an eighth of the time that compiling it does.

OpenVINO's own cache goes by a graph's path, which tells nothing of its weights, and it grows without limit.
"""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress

from spotting.io import files

MOST_BYTES = 256 * 2**20


def cached[Compiled](
    key: bytes, make: Callable[[], Compiled], export: Callable[[Compiled], bytes], load: Callable[[bytes], Compiled]
) -> Compiled:
    """`key` holds all that the outcome depends on. Without a sound copy, or a folder for one, it is made anew."""
    path = files.home() / "cache" / f"{hashlib.sha256(key).hexdigest()}.graph"
    with suppress(OSError, RuntimeError):
        with path.open("rb") as file:
            check, content = file.read(4), file.read()
        if content and check == _checksum(content):
            return load(content)
    compiled = make()
    with suppress(OSError, RuntimeError):
        content = export(compiled)
        files.write_bytes(str(path), _checksum(content) + content)
        room = MOST_BYTES
        for kept in sorted(path.parent.iterdir(), key=lambda one: -one.stat().st_mtime):
            if (room := room - kept.stat().st_size) < 0:
                kept.unlink()
    return compiled


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
