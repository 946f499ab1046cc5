"""The two Parquet tables: shards of labelled images, and results."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spotting.errors import SpotError
from spotting.geometry.boxes import RotatedBox
from spotting.io import files

type Row = dict[str, Any]

FORMAT_VERSION = 1
_KIND, _VERSION = b"spotting.table", b"spotting.format_version"
_ADDED_LATER = ("unread",)  # Files stored without these columns are of the same format.
_BOX = pa.struct([(name, pa.float64()) for name in RotatedBox._fields])
_POLYGON = pa.list_(pa.list_(pa.float64()))
_SIZE = [("width", pa.int32()), ("height", pa.int32())]
_PLACE = [("box", _BOX), ("polygon", _POLYGON)]
_LABEL = pa.struct([("text", pa.string()), ("ignore", pa.bool_()), *_PLACE, ("chars", pa.list_(_POLYGON))])
_WORD = pa.struct([("text", pa.string()), ("score", pa.float64()), *_PLACE])

SHARD_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("source", pa.string()),
        ("split", pa.string()),
        ("image", pa.binary()),
        *_SIZE,
        ("words", pa.list_(_LABEL)),
    ],
    metadata={_KIND: "shards", _VERSION: str(FORMAT_VERSION)},
)
RESULT_SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        ("version", pa.string()),
        *_SIZE,
        ("words", pa.list_(_WORD)),
        ("text", pa.string()),
        ("model", pa.string()),
        ("error", pa.string()),
        ("unread", pa.list_(pa.struct(_PLACE))),
    ],
    metadata={_KIND: "results", _VERSION: str(FORMAT_VERSION)},
)


def write_table(location: str, table: pa.Table, *, rows_per_group: int | None = None) -> None:
    """Commit one Parquet file."""
    buffer = pa.BufferOutputStream()
    # Images are compressed already, and their statistics would only swell the footer.
    compression = "none" if "image" in table.column_names else "zstd"
    described = [name for name in ("split", "path", "model") if name in table.column_names]
    pq.write_table(
        table,
        buffer,
        row_group_size=rows_per_group,
        compression=compression,
        write_statistics=described,
        use_dictionary=table.column_names,  # so not for the coordinates within lists, where it doubles the time
    )
    files.write_bytes(location, memoryview(buffer.getvalue()))


@contextmanager
def open_table(location: str, schema: pa.Schema) -> Iterator[pq.ParquetFile]:
    """Open one Parquet file, refusing another kind of table or a later format."""
    fs, path = files.resolve(location)
    kind = schema.metadata[_KIND].decode()
    with fs.open(path, "rb", cache_type="none") as handle:
        try:
            file = pq.ParquetFile(handle, pre_buffer=True)
        except pa.ArrowInvalid as error:
            raise SpotError(f"{location}: not a whole Parquet file") from error
        if missing := [name for name in schema.names if name not in (*file.schema_arrow.names, *_ADDED_LATER)]:
            raise SpotError(f"{location}: does not hold {kind}; it lacks the columns {', '.join(missing)}")
        version = int((file.schema_arrow.metadata or {}).get(_VERSION, FORMAT_VERSION))
        if version > FORMAT_VERSION:
            raise SpotError(f"{location}: {kind} of format {version}, from a later release; upgrade spotting")
        yield file


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With exactly the schema's columns. One that the table was stored without is null."""
    columns = [
        table[field.name].cast(field.type) if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def with_unread(results: pa.Table) -> pa.Table:
    """Rows from before that column have it as null."""
    field = RESULT_SCHEMA.field("unread")
    return (
        results
        if field.name in results.column_names
        else results.append_column(field, pa.nulls(len(results), field.type))
    )
