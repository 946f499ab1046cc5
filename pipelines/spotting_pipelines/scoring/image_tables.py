"""Any Parquet file with a column of images, or of their paths."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spotting.errors import SpotError
from spotting.io import files


def opened(location: str) -> pq.ParquetFile:
    fs, path = files.resolve(location)
    try:
        return pq.ParquetFile(path, filesystem=fs)
    except pa.ArrowInvalid as error:
        raise SpotError(f"{location}: not a whole Parquet file") from error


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


@lru_cache(maxsize=1)
def _row_group(location: str, version: str | None, column: str, number: int) -> pa.ChunkedArray:
    with opened(location) as file:
        return file.read_row_group(number, [column], use_threads=False)[column]


@lru_cache(maxsize=8)
def _layout(location: str, version: str | None, column: str | None) -> tuple[str, np.ndarray]:
    """The image column, and each row group's first row."""
    with opened(location) as file:
        rows = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        return image_column(location, file.schema_arrow, column), np.cumsum([0, *rows])


def content(location: str, version: str | None, column: str | None, row: int) -> bytes:
    column, starts = _layout(location, version, column)
    number = int(starts.searchsorted(row, "right")) - 1
    cell = _row_group(location, version, column, number)[row - int(starts[number])].as_py()
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""
