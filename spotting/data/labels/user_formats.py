"""What people label with: PaddleOCR, Label Studio, JSON Lines, CSV, and corrected results.

Labelling tools show a picture with its EXIF orientation applied, so all of these refer to that picture.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import (
    MALFORMED,
    UNLABELLED,
    Item,
    Labels,
    Reject,
    Source,
    checked_polygon,
    deferred,
    numbered_lines,
    read_text,
    reason_for,
    split_named,
    word,
)
from spotting.errors import LabelError, SpotError
from spotting.geometry.boxes import RotatedBox, axes
from spotting.io import files
from spotting.io.tables import RESULT_SCHEMA, Row, open_table

type Find = Callable[[str], files.Entry]
type Parsed = tuple[files.Entry, str | None, Labels]  # an image, its split if the record has one, and its labels


def _items(
    source: Source,
    label_files: list[files.Entry],
    records: Callable[[str], Iterable[tuple[int, Any]]],
    parse: Callable[[Find, str, int, Any], Parsed],
) -> Iterator[Item | Reject]:
    """Each record labels one image. Images that no record names are rejected, and not taken to be without text."""
    named = set()

    def find(name: str) -> files.Entry:
        named.add(image := source.find(name))
        return image

    for file in label_files:
        for line, record in records(file.path):
            try:
                image, split, labels = parse(find, file.path, line, record)
                if split and not split_named(split):
                    raise LabelError("the split is not train, val or test")
                split = split_named(split or file.relative.rpartition("/")[2]) or source.split_of(image)
                yield Item(image, split, labels, file.version, as_viewed=True)
            except MALFORMED as error:
                yield Reject("image", file.path, line, reason_for(error))
    yield from (Reject("image", image.path, None, UNLABELLED) for image in source.images if image not in named)


def paddle(source: Source) -> Iterator[Item | Reject]:
    """`Label.txt`: an image's path, a tab, and a JSON list of `transcription` and `points`."""
    return _items(source, source.label_files(r"label\.txt", "Label.txt"), numbered_lines, _paddle_line)


def _paddle_line(find: Find, file: str, line: int, record: str) -> Parsed:
    name, regions = record.split("\t", 1)
    return find(name), None, deferred(_paddle_word, file, json.loads(regions), line)


def _paddle_word(region: Row) -> Label:
    text = region["transcription"]
    return word(
        text, checked_polygon(region["points"]), illegible=text in ("*", "TEMPORARY") or bool(region.get("difficult"))
    )


def jsonl(source: Source) -> Iterator[Item | Reject]:
    """A row on each line, as `spot read --json` prints them."""
    return _items(source, source.label_files(r"[^/]*\.(jsonl|ndjson)", "JSON Lines file"), numbered_lines, _json_line)


def _json_line(find: Find, file: str, line: int, record: str) -> Parsed:
    return _result_row(find, file, line, json.loads(record))


def results(source: Source) -> Iterator[Item | Reject]:
    """The Parquet files of `spot score`."""
    return _items(source, source.label_files(r"[^/]*\.parquet", "result files"), _parquet_rows, _result_row)


def _parquet_rows(location: str) -> Iterable[tuple[int, Row]]:
    with open_table(location, RESULT_SCHEMA) as file:
        return enumerate(file.read().to_pylist(), 1)


def _result_row(find: Find, file: str, line: int, row: Row) -> Parsed:
    image = find(row["path"])
    if row.get("error"):
        raise LabelError("the row holds an error")
    return image, row.get("split"), deferred(_result_word, file, row["words"], line)


def _result_word(stored: Row) -> Label:
    points = stored.get("polygon") or (RotatedBox(**stored["box"]).corners() if stored.get("box") else None)
    return word(
        stored["text"], None if points is None else checked_polygon(points), illegible=bool(stored.get("ignore"))
    )


def text_csv(source: Source) -> Iterator[Item | Reject]:
    """Columns `file` and `text`, and optionally `split`: one string for each image, with no position."""
    return _items(source, source.label_files(r"[^/]*\.(csv|tsv)", "CSV file"), _csv_rows, _csv_row)


def _csv_rows(location: str) -> Iterator[tuple[int, Row]]:
    text = read_text(location)
    for delimiter in ",;\t":
        rows, header = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True), None
        for cells in rows:
            if header is None:
                names = [cell.strip().lower() for cell in cells]
                header = names if {"file", "text"} <= set(names) else None
            elif any(map(str.strip, cells)):
                yield rows.line_num, dict(zip(header, cells, strict=False)) | {"surplus": any(cells[len(header) :])}
        if header:
            return
    raise SpotError(f"{location}: has no header row with the columns file and text")


def _csv_row(find: Find, file: str, line: int, row: Row) -> Parsed:
    image = find(row["file"].strip())
    if row["surplus"]:
        raise LabelError("more cells than columns; put quotes around the text")
    if not row["text"].strip():
        raise LabelError("the text is empty")
    return image, row.get("split", "").strip(), partial(list, [word(row["text"], None)])


def label_studio(source: Source) -> Iterator[Item | Reject]:
    """The full JSON export. A task's last annotation counts; predictions never do."""
    return _items(source, source.label_files(r"[^/]*\.json", "JSON export"), _tasks, _task)


def _tasks(location: str) -> Iterable[tuple[int, Row]]:
    try:
        tasks = json.loads(read_text(location))
    except ValueError as error:
        raise SpotError(f"{location}: not JSON ({error})") from error
    return enumerate(tasks if isinstance(tasks, list) else [tasks], 1)


def _task(find: Find, file: str, number: int, task: Row) -> Parsed:
    image = _task_image(find, task["data"])
    if not (done := [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]):
        raise LabelError(UNLABELLED)
    regions: dict[str, Row] = {}
    for part in done[-1]["result"]:
        # A region's shape and its text are separate results with one id.
        if {"points", "x"} & set(value := part.get("value", {})):
            regions.setdefault(part["id"], {"size": (part["original_width"], part["original_height"])}).update(value)
    return image, None, deferred(_region, file, regions.values(), number)


def _task_image(find: Find, data: Row) -> files.Entry:
    """The address is only matched against the source's files, never fetched. Uploads get a prefix of eight digits."""
    addresses = (
        unquote(value.rpartition("?d=")[2].partition("?")[0]) for value in data.values() if isinstance(value, str)
    )
    if not (address := next((one for one in addresses if files.extension(one) in files.IMAGE_EXTENSIONS), None)):
        raise LabelError("the task names no image")
    try:
        return find(address)
    except LabelError:
        return find(re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]*$)", r"\1", address))


def _region(value: Row) -> Label:
    """Positions are in percent. A rectangle turns clockwise about its own top-left corner."""
    pixels = np.array(value["size"]) / 100
    if "points" in value:
        points = np.array(value["points"]) * pixels
    else:
        extent = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (value["width"], value["height"]) * pixels
        points = extent @ axes(-value.get("rotation", 0)) + (value["x"], value["y"]) * pixels
    text = value.get("text", [])
    return word(text if isinstance(text, str) else " ".join(text), checked_polygon(points))
