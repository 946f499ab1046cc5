"""Benchmarks with a label file for each image: ICDAR 2013 and 2015, ICDAR-MLT, Total-Text and CTW1500."""

import ast
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from xml.etree import ElementTree

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import (
    Item,
    Reject,
    Source,
    checked_polygon,
    numbered_lines,
    parse_each,
    read_text,
    split_named,
    upright_box,
    word,
)
from spotting.errors import LabelError
from spotting.io import files

type Parser = Callable[[str], Iterable[Label | Reject]]
_NUMBER = r"\s*-?(?:0|[1-9]\d*)(?:\.\d+)?\s*"
# Past a quadrilateral, two more points at least: fewer numbers than that are text, such as 1,250.
_FURTHER_POINTS = re.compile(rf"(?:{_NUMBER},{_NUMBER},){{2,}}")
_TOTAL_TEXT = re.compile(r"x:\s*\[\[(.*?)\]\],\s*y:\s*\[\[(.*?)\]\].*?transcriptions:\s*\[(.*)\]", re.DOTALL)


def read(source: Source, parse: Parser, extensions: str = "txt") -> Iterator[Item | Reject]:
    label_files: dict[str, list[files.Entry]] = {}
    for entry in source.label_files(rf"[^/]*\.({extensions})", "label files"):
        label_files.setdefault(_key(entry.relative), []).append(entry)
    for image in source.images:
        split, candidates = source.split_of(image), label_files.get(_key(image.relative), [])
        if len(candidates) > 1:
            # Splits number their images alike, so the folder decides.
            folders = {entry: posixpath.dirname(entry.relative) for entry in candidates}
            beside = [entry for entry in candidates if folders[entry] == posixpath.dirname(image.relative)]
            candidates = beside or [entry for entry in candidates if split_named(folders[entry]) == split] or candidates
        if len(candidates) == 1:
            yield Item(image, split, partial(parse, candidates[0].path), candidates[0].version)
        else:
            yield Reject("image", image.path, None, "several label files" if candidates else "no label file")


def _key(path: str) -> str:
    """What an image's name and its label file's have in common. CTW1500 labels 1001.jpg in 0001001.txt."""
    stem = re.sub(r"^(poly_)?gt_", "", posixpath.splitext(posixpath.basename(path))[0].lower())
    stem = stem.rpartition(".")[0] if files.extension(stem) in files.IMAGE_EXTENSIONS else stem
    return str(int(stem)) if stem.isdecimal() else stem


def icdar(location: str) -> Iterator[Label | Reject]:
    """`x1,y1,...,x4,y4,text`, or with more points."""
    return parse_each(_icdar_line, location, numbered_lines(location))


def _icdar_line(line: str) -> Label:
    *coordinates, text = line.split(",", 8)
    if further := _FURTHER_POINTS.match(text):
        coordinates, text = coordinates + further[0].split(",")[:-1], text[further.end() :]
    return word(text, checked_polygon(coordinates))


def icdar2013(location: str) -> Iterator[Label | Reject]:
    """`left top right bottom "text"`; the test set has commas between them."""
    return parse_each(_icdar2013_line, location, numbered_lines(location))


def _icdar2013_line(line: str) -> Label:
    numbers, _, quoted = line.partition('"')
    left, top, right, bottom = map(float, numbers.replace(",", " ").split())
    return word(re.sub(r"\\(.)", r"\1", quoted.removesuffix('"')), upright_box(left, top, right, bottom))


def mlt(location: str) -> Iterator[Label | Reject]:
    """`x1,y1,...,x4,y4,script,text`."""
    return parse_each(_mlt_line, location, numbered_lines(location))


def _mlt_line(line: str) -> Label:
    *coordinates, _, text = line.split(",", 9)
    return word(text, checked_polygon(coordinates))


def total_text(location: str) -> Iterator[Label | Reject]:
    """`x: [[...]], y: [[...]], ornt: [u'c'], transcriptions: [u'text']`, which may wrap; or the same as MAT."""
    if files.extension(location) == "mat":
        return parse_each(_total_text_row, location, enumerate(_total_text_rows(location), 1))
    records: list[tuple[int, str]] = []
    for number, line in numbered_lines(location):
        if records and not line.startswith("x:"):
            number, line = records[-1][0], f"{records.pop()[1]} {line}"
        records.append((number, line))
    return parse_each(_total_text_record, location, records)


def _total_text_record(record: str) -> Label:
    if not (match := _TOTAL_TEXT.match(record)):
        raise LabelError("not in this format")
    try:
        text = ast.literal_eval(match[3] or "''")
    except SyntaxError:
        text = match[3].removeprefix("u")[1:-1]
    return word(
        text, checked_polygon(list(zip(match[1].split(), match[2].split(), strict=True))), illegible=text == "#"
    )


def _total_text_rows(location: str) -> np.ndarray:
    import scipy.io

    try:
        stored = scipy.io.loadmat(io.BytesIO(files.read_bytes(location)))
        return stored["polygt"] if "polygt" in stored else stored["gt"]
    except (ValueError, KeyError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise LabelError("the label file is not a MAT file of polygons") from error


def _total_text_row(row: np.ndarray) -> Label:
    text = "".join(row[4].tolist())
    return word(text, checked_polygon(np.stack([row[1].ravel(), row[3].ravel()], 1)), illegible=text == "#")


def ctw1500(location: str) -> Iterator[Label | Reject]:
    """Training labels are XML; test labels are lines of 14 points and `####text`."""
    if files.extension(location) != "xml":
        return parse_each(_ctw1500_line, location, numbered_lines(location))
    try:
        boxes = ElementTree.fromstring(read_text(location)).findall("*/*")
    except ElementTree.ParseError as error:
        raise LabelError("the label file is not XML") from error
    return parse_each(_ctw1500_box, location, ((None, box) for box in boxes))


def _ctw1500_line(line: str) -> Label:
    coordinates, text = line.split(",####", 1)
    return word(text, checked_polygon(coordinates.split(",")))


def _ctw1500_box(box: ElementTree.Element) -> Label:
    return word(box[0].text or "", checked_polygon((box[1].text or "").split(",")))
