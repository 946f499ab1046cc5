"""Rows in the form of results, as corrected labels: JSON Lines, and the Parquet files of `spot score`."""

import json
from collections.abc import Iterator

from spotting.data.labels import Label
from spotting.data.labels.items import Item, Reject, Source, deferred, flag, numbered_lines, word
from spotting.data.labels.polygons import checked_numbers, checked_polygon
from spotting.data.labels.records import Annotation, Find, Record, read_records
from spotting.errors import LabelError
from spotting.geometry.boxes import RotatedBox
from spotting.io import files
from spotting.io.tables import RESULT_SCHEMA, Row, open_table


def read_json_lines(source: Source) -> Iterator[Item | Reject]:
    found = source.label_files(r"[^/]*\.(jsonl|ndjson)", "JSON Lines file")
    return read_records(source, found, numbered_lines, _line_annotation)


def read_parquet(source: Source) -> Iterator[Item | Reject]:
    found = source.label_files(r"[^/]*\.parquet", "result files")
    committed = [entry for entry in found if files.META not in entry.relative.split("/")]
    return read_records(source, committed, _parquet_rows, _annotation)


def _parquet_rows(location: str) -> Iterator[tuple[int, Row]]:
    with open_table(location, RESULT_SCHEMA) as file:
        rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
        yield from enumerate(rows, 1)


def _line_annotation(record: Record, find: Find) -> Annotation:
    return _annotation(record._replace(content=json.loads(record.content)), find)


def _annotation(record: Record, find: Find) -> Annotation:
    row = record.content
    image = find(row["path"])
    if row.get("error"):
        raise LabelError("the row holds an error")
    # Left out, text that was found and not read would be learned as background.
    unread = [region | {"text": ""} for region in row.get("unread") or ()]
    labels = deferred(_word, record.file, row["words"] + unread, record.line)
    size = (row["width"], row["height"]) if row.get("width") and row.get("height") else None
    return Annotation(image, labels, row.get("split"), size)


def _word(stored: Row) -> Label:
    polygon = None
    if stored.get("polygon"):
        polygon = checked_polygon(stored["polygon"])
    elif stored.get("box"):
        box = RotatedBox(*checked_numbers([stored["box"][name] for name in RotatedBox._fields]))
        if min(box.w, box.h) <= 0:
            raise LabelError("the box's width or height is not positive")
        polygon = checked_polygon(box.corners())
    return word(stored["text"], polygon, illegible=flag(stored, "ignore"))
