"""Any tool's predictions, matched to the images of a split."""

import json
import math
from collections.abc import Callable, Iterator

from spotting.data.labels.items import MALFORMED, numbered_lines, reason_for, word
from spotting.data.labels.paths import PathIndex, parts_of
from spotting.data.labels.polygons import checked_numbers
from spotting.errors import LabelError, SpotError
from spotting.io import files
from spotting.io.tables import RESULT_SCHEMA, Row, open_table

_MAKE_THEM = "`spot score IMAGES RESULTS` and `spot read --json IMAGES > FILE` make predictions"


def predictions_for(ids: list[str], location: str) -> dict[str, list[Row]]:
    """Words by image id. A row belongs to the image whose id ends its path; where none does, file names decide."""
    index = PathIndex(ids)
    words = _matched(location, index.find) or _matched(location, lambda path: index.find("".join(parts_of(path)[-1:])))
    if not words:
        raise SpotError(
            f"{location}: no row's path ends with the name of an image of the split, such as {ids[0]}; "
            "name the right split with --split"
        )
    return words


def _matched(location: str, id_of: Callable[[str], str]) -> dict[str, list[Row]]:
    words: dict[str, list[Row]] = {}
    paths: dict[str, str] = {}
    for row in _rows(location):
        try:
            id = id_of(row["path"])
        except LabelError:
            continue
        if id in paths:
            raise SpotError(
                f"{location}: the rows of {paths[id]} and {row['path']} could both be for {id}; "
                "give --predictions that were made from this split's images alone"
            )
        paths[id], words[id] = row["path"], row["words"] or []
    return words


def _rows(location: str) -> Iterator[Row]:
    if not files.exists(location):
        raise SpotError(f"{location}: no such file or folder; {_MAKE_THEM}")
    fs, path = files.resolve(location)
    if not fs.isdir(path):
        yield from _table_rows(location) if files.extension(location) == "parquet" else _json_rows(location)
        return
    if not (tables := files.list_tables(location)):
        raise SpotError(f"{location}: holds no results; {_MAKE_THEM}")
    for table in tables:
        yield from _table_rows(table)


def _table_rows(location: str) -> Iterator[Row]:
    with open_table(location, RESULT_SCHEMA) as file:
        for batch in file.iter_batches(1024, columns=["path", "words"]):
            yield from batch.to_pylist()


def _json_rows(location: str) -> Iterator[Row]:
    for number, line in numbered_lines(location):
        try:
            row = json.loads(line)
            yield {"path": str(row["path"]), "words": list(map(_prediction, row["words"] or []))}
        except MALFORMED as error:
            raise SpotError(
                f"{location}, line {number}: {reason_for(error)}; write each line as "
                '{"path": "a.jpg", "words": [{"text": "OPEN", "polygon": [[x, y], ...]}]}'
            ) from error


def _prediction(stored: Row) -> Row:
    """Labels that have no positions need no polygon."""
    polygon = stored.get("polygon")
    if polygon is not None:
        polygon = checked_numbers(polygon).reshape(-1, 2).tolist()
    if not math.isfinite(score := float(stored.get("score") or 0)):
        raise LabelError("a score is not a finite number")
    return {"text": word(stored["text"], None).text, "score": score, "polygon": polygon}
