"""Benchmarks with a label file for each image: ICDAR 2013 and 2015, ICDAR-MLT, Total-Text and CTW1500."""

import ast
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from xml.etree import ElementTree

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import Item, Reject, Source, numbered_lines, parse_each, read_text, word
from spotting.data.labels.pairing import pair
from spotting.data.labels.polygons import checked_polygon, upright_box
from spotting.errors import LabelError
from spotting.io import files

type Parser = Callable[[str], Iterable[Label | Reject]]
_NUMBER = r"\s*-?(?:0|[1-9]\d*)(?:\.\d+)?\s*"
# Past a quadrilateral, two more points at least: fewer numbers than that are text, such as 1,250.
_FURTHER_POINTS = re.compile(rf"(?:{_NUMBER},{_NUMBER},){{2,}}")
_TOTAL_TEXT = re.compile(r"x:\s*\[\[(.*?)\]\],\s*y:\s*\[\[(.*?)\]\].*?transcriptions:\s*\[(.*)\]", re.DOTALL)


def read(source: Source, parse: Parser, extensions: str = "txt") -> Iterator[Item | Reject]:
    label_files = {entry.relative: entry for entry in source.label_files(rf"[^/]*\.({extensions})", "label files")}
    pairs, reasons = pair([image.relative for image in source.images], list(label_files))
    for image in source.images:
        if image.relative in pairs:
            file = label_files[pairs[image.relative]]
            yield Item(image, source.split_of(image), partial(parse, file.path), file.version)
        else:
            yield Reject("image", image.path, None, reasons[image.relative])


def _comma_lines(location: str) -> list[tuple[int, str]]:
    """The text runs to the line's end, so a spreadsheet's empty last column would become a part of every word."""
    lines = numbered_lines(location)
    if len(lines) > 2 and all(line.endswith(",") for _, line in lines):
        raise LabelError("every line of its label file ends with a comma; remove the empty last column")
    return lines


def icdar(location: str) -> Iterator[Label | Reject]:
    """`x1,y1,...,x4,y4,text`, or with more points."""
    return parse_each(_icdar_line, location, _comma_lines(location))


def _icdar_line(line: str) -> Label:
    *coordinates, text = line.split(",", 8)
    if further := _FURTHER_POINTS.match(text):
        coordinates, text = coordinates + further[0].split(",")[:-1], text[further.end() :]
    return word(_unquoted(text), checked_polygon(coordinates))


def _unquoted(text: str) -> str:
    """As ICDAR's scripts read it: quotes around the whole text are not part of it, and a backslash escapes within."""
    quoted = re.fullmatch(r'\s*"(.*)"\s*', text)
    return re.sub(r'\\(["\\])', r"\1", quoted[1]) if quoted else text


def icdar2013(location: str) -> Iterator[Label | Reject]:
    """`left top right bottom "text"`; the test set has commas between them."""
    return parse_each(_icdar2013_line, location, numbered_lines(location))


def _icdar2013_line(line: str) -> Label:
    numbers, _, quoted = line.partition('"')
    left, top, right, bottom = map(float, numbers.replace(",", " ").split())
    text = re.sub(r"\\(.)", r"\1", quoted.removesuffix('"'))
    return word(text, upright_box([(left, top), (right, bottom)]))


def mlt(location: str) -> Iterator[Label | Reject]:
    """`x1,y1,...,x4,y4,script,text`."""
    return parse_each(_mlt_line, location, _comma_lines(location))


def _mlt_line(line: str) -> Label:
    *coordinates, script, text = line.split(",", 9)
    if script.strip().isdecimal():
        raise LabelError("no script's name follows the points; without one, the format is icdar")
    return word(_unquoted(text), checked_polygon(coordinates))


def total_text(location: str) -> Iterator[Label | Reject]:
    """`x: [[...]], y: [[...]], ornt: [u'c'], transcriptions: [u'text']`, which may wrap; or the same as MAT."""
    if files.extension(location) == "mat":
        return parse_each(_total_text_row, location, enumerate(_total_text_rows(location), 1))
    records: list[tuple[int, str]] = []
    for number, line in numbered_lines(location):
        if records and not line.startswith("x:"):
            first_line, start = records[-1]
            records[-1] = first_line, f"{start} {line}"
        else:
            records.append((number, line))
    return parse_each(_total_text_record, location, records)


def _total_text_record(record: str) -> Label:
    if not (match := _TOTAL_TEXT.match(record)):
        raise LabelError("not in this format")
    xs, ys, quoted = match.groups()
    try:
        text = ast.literal_eval(quoted or "''")
    except SyntaxError:  # an apostrophe that is not escaped
        text = quoted.removeprefix("u")[1:-1]
    points = list(zip(xs.split(), ys.split(), strict=True))
    return word(text, checked_polygon(points), illegible=text == "#")


def _total_text_rows(location: str) -> np.ndarray:
    import scipy.io

    try:
        stored = scipy.io.loadmat(io.BytesIO(files.read_bytes(location)))
        return stored["polygt"] if "polygt" in stored else stored["gt"]
    except (ValueError, KeyError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise LabelError("the label file is not a MAT file of polygons") from error


def _total_text_row(row: np.ndarray) -> Label:
    _, xs, _, ys, letters, *_ = row
    text = "".join(letters.tolist())
    return word(text, checked_polygon(np.stack([xs.ravel(), ys.ravel()], 1)), illegible=text == "#")


def ctw1500(location: str) -> Iterator[Label | Reject]:
    """Training labels are XML; test labels are lines of 14 points and `####text`."""
    if files.extension(location) != "xml":
        return parse_each(_ctw1500_line, location, _comma_lines(location))
    try:
        boxes = ElementTree.fromstring(read_text(location)).findall("*/*")
    except ElementTree.ParseError as error:
        raise LabelError("the label file is not XML") from error
    return parse_each(_ctw1500_box, location, ((None, box) for box in boxes))


def _ctw1500_line(line: str) -> Label:
    coordinates, text = line.split(",####", 1)
    return word(text, checked_polygon(coordinates.split(",")))


def _ctw1500_box(box: ElementTree.Element) -> Label:
    return word(box.findtext("label"), checked_polygon(box.findtext("segs", "").strip().split(",")))
