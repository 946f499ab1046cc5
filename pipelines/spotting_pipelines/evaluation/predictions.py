"""Any tool's predictions, matched to the images of a split."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.tables import RESULT_SCHEMA, Row, open_table


def predictions_for(ids: list[str], location: str) -> dict[str, list[Row]]:
    """Words by image id. A row belongs to the image whose id ends its path, or else to the one with its file name."""
    by_name: dict[str, list[Row]] = {}
    for row in _prediction_rows(location):
        by_name.setdefault(posixpath.basename(row["path"]), []).append(row)
    shared_names = {name for name, count in Counter(map(posixpath.basename, ids)).items() if count > 1}
    words = {}
    for id in ids:
        named = by_name.get(name := posixpath.basename(id), [])
        candidates = [row for row in named if f"/{row['path']}".endswith(f"/{id}")]
        candidates = candidates or ([] if name in shared_names else named)
        if len(candidates) > 1:
            raise SpotError(f"{location}: {len(candidates)} rows could be for {id}")
        if candidates:
            words[id] = candidates[0]["words"] or []
    if not words:
        raise SpotError(f"{location}: no row is for an image of the split")
    return words


def _prediction_rows(location: str) -> Iterator[Row]:
    if not files.exists(location):
        raise SpotError(f"{location}: no such file or folder")
    if tables := [location] if location.endswith(".parquet") else files.list_tables(location):
        for table in tables:
            with open_table(table, RESULT_SCHEMA) as file:
                yield from file.read(["path", "words"]).to_pylist()
        return
    for number, line in enumerate(files.read_bytes(location).splitlines(), 1):
        try:
            if line.strip():
                row = json.loads(line)
                words = [
                    {
                        "text": str(word["text"]),
                        "score": float(word.get("score") or 0),
                        "polygon": [(float(x), float(y)) for x, y in word["polygon"]],
                    }
                    for word in row["words"] or []
                ]
                yield {"path": str(row["path"]), "words": words}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SpotError(f"{location}, line {number}: not a result row in JSON ({error!r})") from error
