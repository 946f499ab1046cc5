"""One file of results, with the settings that each of its rows was read with."""

import json
import re
import time
import uuid

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from spotting.errors import SpotError
from spotting.io import containers, files
from spotting.io.tables import RESULT_SCHEMA, conformed, open_table, write_table

SETTINGS = "_settings"  # a column in memory; a file has it in its metadata
_LAST_SETTINGS = b"spotting.settings"
_EARLIER_SETTINGS = b"spotting.earlier_settings"  # pairs of a row count and settings, for a file that is part rescored

_OUTER = rf"(?s)^(.*?(?i:{containers.ARCHIVE_ENDING}|\.parquet))#"
_DOCUMENT = rf"(?s)^(.*){containers.PAGE_ENDING}"

is_own_name = re.compile(r"part-\d{8}T\d{6}-[0-9a-f]{8}\.parquet").fullmatch


def new_name() -> str:
    return f"part-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}.parquet"


def listed(results: str) -> list[str]:
    """The files of a results folder, or the one that is named."""
    is_file = files.extension(results) == "parquet" and files.describe(results).size and not files.list_tables(results)
    if not (tables := [results] if is_file else files.list_tables(results)):
        raise SpotError(f"{results}: holds no results; make them with `spot score`")
    return tables


def settings_of(file: pq.ParquetFile) -> pl.Series:
    """Each row's, as JSON."""
    metadata = file.schema_arrow.metadata or {}
    runs = json.loads(metadata.get(_EARLIER_SETTINGS, "[]"))
    runs.append(
        (file.metadata.num_rows - sum(count for count, _ in runs), json.loads(metadata.get(_LAST_SETTINGS, "{}")))
    )
    texts = [pl.repeat(json.dumps(settings, sort_keys=True), count, eager=True) for count, settings in runs]
    return pl.concat(texts).alias(SETTINGS)


def with_settings(rows: pa.Table, settings: pl.Series) -> pa.Table:
    return rows.append_column(SETTINGS, settings.to_arrow().cast(pa.string()))


def load(table: str, schema: pa.Schema) -> pa.Table:
    with open_table(table, RESULT_SCHEMA) as file:
        return with_settings(conformed(file.read(use_threads=False), schema), settings_of(file))


def save(table: str, rows: pa.Table) -> None:
    """From what `load` gives, with at least one row."""
    *earlier, (_, last) = ((run["len"], json.loads(run["value"])) for run in pl.Series(rows[SETTINGS]).rle())
    stated = {
        key: json.dumps(value) for key, value in {_LAST_SETTINGS: last, _EARLIER_SETTINGS: earlier}.items() if value
    }
    write_table(table, rows.drop_columns(SETTINGS).replace_schema_metadata(RESULT_SCHEMA.metadata | stated))


def outer_of(path: pl.Expr) -> pl.Expr:
    """The archive or Parquet file that a row's image lies in, or null."""
    return path.str.extract(_OUTER)


def document_of(path: pl.Expr) -> pl.Expr:
    """The document that a row is a page of, or null."""
    return path.str.extract(_DOCUMENT)
