"""Text with no positions: a CSV file with a string for each image, or a JSON object with each image's whole text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial

from spotting.data.labels.items import Item, Reject, Source, read_text, word
from spotting.data.labels.records import Annotation, Find, Record, read_json, read_records
from spotting.errors import LabelError, SpotError
from spotting.io import files
from spotting.io.tables import Row

_DELIMITERS = ",;\t"
_IMAGE_NAME = re.compile(rf"\.({'|'.join(files.IMAGE_EXTENSIONS)})([{_DELIMITERS}]|$)", re.IGNORECASE)
_SURPLUS = ""  # the key of the cells that lie under no heading


def read_whole_texts(source: Source) -> Iterator[Item | Reject]:
    return read_records(source, source.label_files(r"[^/]*\.json", "JSON file"), _named_texts, _whole_text)


def _named_texts(location: str) -> Iterable[tuple[int, tuple[str, str]]]:
    texts = read_json(location)
    if not isinstance(texts, dict):
        raise SpotError(f'{location}: not a JSON object of the form {{"IMAGE": "TEXT"}}')
    return enumerate(texts.items(), 1)


def _whole_text(record: Record, find: Find) -> Annotation:
    name, text = record.content
    image, label = find(name), word(text, None)
    return Annotation(image, partial(list, [label] if label.text else []))


def read_csv(source: Source) -> Iterator[Item | Reject]:
    """Columns `file` or `path`, `text`, and optionally `split`."""
    return read_records(source, source.label_files(r"[^/]*\.(csv|tsv)", "CSV file"), _csv_rows, _csv_annotation)


def _csv_rows(location: str) -> Iterator[tuple[int, Row]]:
    lines = io.StringIO(read_text(location), newline=None).readlines()
    header_line, delimiter, headings = _header(location, lines)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1  # where the next row starts
    try:
        for cells in reader:
            if any(_holds_rows(cell, delimiter) for cell in cells):
                raise csv.Error("later rows are inside it")
            if any(map(str.strip, cells)):
                surplus = "".join(cells[len(headings) :])
                yield line, dict(zip(headings, cells, strict=False)) | {_SURPLUS: surplus}
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise SpotError(
            f"{location}, line {line}: a quote is not closed at the end of its cell ({error}). "
            'Put the whole cell in quotes, and write each quote inside it as ""'
        ) from error


def _header(location: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line number, its delimiter and its headings. A title may lie above it."""
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            headings = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if "text" in headings and {"file", "path"} & set(headings):
                [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
                headings = [cell.strip().lower() for cell in cells]
                while not headings[-1]:
                    headings.pop()
                return number, delimiter, headings
    raise SpotError(f"{location}: has no header row with the columns file and text")


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A stray quote that a later one happens to close is valid CSV. The rows between them give it away."""
    return any(delimiter in line and _IMAGE_NAME.search(line) for line in cell.split("\n")[1:])


def _csv_annotation(record: Record, find: Find) -> Annotation:
    row = record.content
    image = find(row["file" if "file" in row else "path"].strip())
    if row[_SURPLUS].strip():
        raise LabelError("more cells than columns; put quotes around the text")
    if not row["text"].strip():
        raise LabelError("the text is empty")
    return Annotation(image, partial(list, [word(row["text"], None)]), row.get("split", "").strip())
