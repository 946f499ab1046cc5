"""Any Parquet file with a column of images, or of their paths."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spotting.errors import ImageError, SpotError
from spotting.io import files
from spotting.io.containers import ImageRef
from spotting.io.files import Entry
from spotting.io.tables import RESULT_SCHEMA, conformed

IN_TABLE = -2  # in place of an entry's size, whose `relative` is then the column
_ROW = re.compile(r"(.*?\.parquet)#(\d+)([/#].*)?", re.DOTALL | re.IGNORECASE)
_KEPT_PREFIX = "lake_"


def opened(location: str) -> pq.ParquetFile:
    fs, path = files.resolve(location)
    try:
        return pq.ParquetFile(path, filesystem=fs)
    except pa.ArrowInvalid as error:
        raise ImageError(f"{location}: not a whole Parquet file") from error


def table_of(path: str) -> str:
    """The Parquet file of a row's path. Any other path stays."""
    return match[1] if (match := _ROW.fullmatch(path)) else path


def cells(location: str, column: str | None) -> Iterator[str]:
    with opened(location) as file:
        for batch in file.iter_batches(columns=[column]):
            yield from batch[0].to_pylist()


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def image_column(location: str, schema: pa.Schema, wanted: str | None) -> str:
    """File contents, as binary or as a struct with `bytes`, or else paths."""

    def holds_files(kind: pa.DataType) -> bool:
        is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        return is_struct or kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    contents = [field.name for field in schema if holds_files(field.type)]
    usable = contents + [field.name for field in schema if is_text(field.type)]
    for name in [wanted] if wanted else ["image", *(contents if len(contents) == 1 else []), "path"]:
        if name in usable:
            return name
    raise SpotError(f"{location}: has no column of images; name one with --column ({', '.join(schema.names)})")


def rows(table: Entry, column: str | None) -> Iterator[ImageRef]:
    """The images of a table that holds them itself, or else its own error."""
    try:
        with opened(table.path) as file:
            column, count = image_column(table.path, file.schema_arrow, column), file.metadata.num_rows
            key = next((name for name in ("id", "path") if name in file.schema_arrow.names), None)
    except ImageError as error:
        yield ImageRef(table, error=str(error).removeprefix(f"{table.path}: "))
        return
    names = (f"/{cell}" for cell in cells(table.path, key)) if key else [""] * count
    for row, name in enumerate(names):
        place = table.path, table.version, row
        yield ImageRef(Entry(f"{table.path}#{row}{name}", column, table.version, IN_TABLE, place))


def entry_of(path: str, column: str | None = None) -> Entry | None:
    """The cell that a result row's path names, if it names one."""
    if not (match := _ROW.fullmatch(path)) or not (table := files.describe(match[1])).version:
        return None
    with opened(table.path) as file:
        column = image_column(table.path, file.schema_arrow, column)
    return Entry(path, column, table.version, IN_TABLE, (table.path, table.version, int(match[2])))


@lru_cache(maxsize=1)
def _row_group(location: str, version: str | None, columns: tuple[str, ...], number: int) -> pa.Table:
    with opened(location) as file:
        return file.read_row_group(number, columns, use_threads=False)


@lru_cache(maxsize=8)
def _group_starts(location: str, version: str | None) -> np.ndarray:
    with opened(location) as file:
        return np.cumsum([0, *(file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))])


def _place(entry: Entry) -> tuple[str, str | None, int, int]:
    """An entry's table, that table's version, the row group, and the row within it."""
    assert entry.table_row is not None
    location, version, row = entry.table_row
    starts = _group_starts(location, version)
    if row >= starts[-1]:
        raise ImageError("no such row")
    number = int(starts.searchsorted(row, "right")) - 1
    return location, version, number, row - int(starts[number])


def _cell_bytes(cell: pa.Scalar) -> bytes:
    value = cell.as_py()
    return (value["bytes"] if isinstance(value, dict) else value) or b""


def content(entry: Entry) -> bytes:
    location, version, number, row = _place(entry)
    return _cell_bytes(_row_group(location, version, (entry.relative,), number)[0][row])


def first_content(location: str) -> bytes:
    """The first cell of the image column. It is empty if that holds paths, or there is none."""
    with suppress(SpotError), opened(location) as file:
        column = image_column(location, file.schema_arrow, None)
        if not is_text(file.schema_arrow.field(column).type):
            for batch in file.iter_batches(1, columns=[column]):
                return _cell_bytes(batch[0][0])
    return b""


def kept_schema(location: str, names: Sequence[str]) -> pa.Schema:
    """The columns to carry into the results, which may be null there."""
    with opened(location) as file:
        schema = file.schema_arrow
    if missing := [name for name in names if name not in schema.names]:
        raise SpotError(f"{location}: has no column {missing[0]} to keep ({', '.join(schema.names)})")
    return pa.schema([(name, schema.field(name).type) for name in sorted(set(names))])


def result_schema(kept: pa.Schema) -> pa.Schema:
    """A kept column that has the name of one of the results' own gets a prefix."""
    fields = [
        field.with_name(_KEPT_PREFIX + field.name) if field.name in RESULT_SCHEMA.names else field for field in kept
    ]
    schema = pa.schema([*RESULT_SCHEMA, *fields], RESULT_SCHEMA.metadata)
    if len(set(schema.names)) < len(schema.names):
        raise SpotError(f"--keep: two columns would share a name ({', '.join(field.name for field in fields)})")
    return schema


def kept_values(entries: Sequence[Entry], kept: pa.Schema) -> pa.Table:
    """A row for each entry, null where it comes from no table."""
    parts = []
    places = [_place(entry) if entry.table_row else None for entry in entries]
    for group, run in groupby(places, lambda place: place and place[:3]):
        wanted = pa.array([place and place[3] for place in run], pa.int64())
        if group is None:
            parts.append(kept.empty_table().take(wanted))
        else:
            location, version, number = group[:3]
            parts.append(conformed(_row_group(location, version, tuple(kept.names), number), kept).take(wanted))
    return pa.concat_tables(parts)
