"""Result rows as the text of other tools' files. Whole columns are encoded at once, for millions of words."""

import io
from typing import IO, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spotting.io.spreadsheets import FORMULA_START
from spotting.io.tables import RESULT_SCHEMA

UNREAD_TEXT = "###"  # what label files call a region to ignore
_HAIR = 0.01  # pixels
_BOX = ("cx", "cy", "w", "h", "angle")


def write_csv(file: IO[bytes], rows: pa.Table, by_word: bool, is_first: bool) -> None:
    """Excel needs the byte order mark to take it as UTF-8, and an apostrophe to take a formula as text."""
    kept = [name for name in rows.column_names if name not in RESULT_SCHEMA.names]
    if by_word:
        origins, words = pc.list_parent_indices(rows["words"]), pc.list_flatten(rows["words"])
        images = pl.DataFrame(rows.select(["path", *kept]))[pl.Series(origins)]
        own = {name: pc.struct_field(words, name) for name in ("text", "score")}
        own |= {name: pc.struct_field(words, ["box", name]) for name in _BOX}
        lake = images.drop("path").rename({name: f"lake_{name}" for name in kept if name in own})
        frame = pl.DataFrame([images["path"], *pl.DataFrame(pa.table(own)), *lake])
    else:
        for name in ("words", "unread"):
            rows = rows.set_column(rows.column_names.index(name), name, pc.list_value_length(rows[name]))
        frame = pl.DataFrame(
            rows.select(["path", "text", "words", "unread", "width", "height", "model", "error", *kept])
        )
    frame = frame.select(_as_cell(name, kind) for name, kind in frame.schema.items())
    frame = frame.with_columns(pl.col(pl.String).str.replace(FORMULA_START, "'$1"))
    file.write(frame.write_csv(include_bom=is_first, include_header=is_first, line_terminator="\r\n").encode())


def _as_cell(name: str, kind: pl.DataType) -> pl.Expr:
    """A kept column may be of any type."""
    column = pl.selectors.by_name(name).as_expr()
    if kind == pl.Binary:
        return column.bin.encode("base64")
    if kind.is_nested():
        return pl.struct(value=column).struct.json_encode().str.slice(len('{"value":')).str.head(-1).alias(name)
    if kind == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String) if kind in (pl.Categorical, pl.Enum) else column


class _Regions(NamedTuple):
    """Each word and unread region of some rows."""

    fields: pl.DataFrame  # row, text, score
    points: np.ndarray  # (P, 2), of all the polygons in turn
    counts: np.ndarray  # (N,), of each polygon's points

    @classmethod
    def of(cls, rows: pa.Table) -> _Regions:
        words, unread = (pc.list_flatten(rows[name]) for name in ("words", "unread"))
        read = {name: pc.struct_field(words, name) for name in ("text", "score")}
        fields = [
            pl.DataFrame(pa.table({"row": pc.list_parent_indices(rows["words"]), **read})),
            pl.DataFrame(pa.table({"row": pc.list_parent_indices(rows["unread"])})).with_columns(
                text=pl.lit(UNREAD_TEXT), score=0.0
            ),
        ]
        polygons = [pc.struct_field(regions, "polygon") for regions in (words, unread)]
        points = np.concatenate([pc.list_flatten(one, recursive=True).to_numpy() for one in polygons])
        counts = np.concatenate([pc.list_value_length(one).to_numpy() for one in polygons])
        return cls(pl.concat(fields), points.reshape(-1, 2), counts)

    def with_polygons(self, points: np.ndarray) -> pl.DataFrame:
        pairs = pa.FixedSizeListArray.from_arrays(points.ravel(), 2)
        polygons = pa.LargeListArray.from_arrays(np.concatenate([[0], self.counts.cumsum()]), pairs)
        return self.fields.with_columns(points=pl.Series(polygons))


def _json(**fields: pl.Expr | str) -> pl.Expr:
    """A plain string is a value here, not a column."""
    values = [(pl.lit(value) if isinstance(value, str) else value).alias(name) for name, value in fields.items()]
    return pl.struct(values).struct.json_encode()


def _joined(regions: pl.DataFrame, encoded: pl.Expr, count: int) -> pl.Series:
    """For each of `count` rows, its regions as a JSON list."""
    lists = regions.select("row", json=encoded).group_by("row").agg(pl.col("json").str.join(","))
    return "[" + pl.repeat("", count, eager=True).scatter(lists["row"], lists["json"]) + "]"


def paddle_lines(rows: pa.Table, names: list[str]) -> pl.Series:
    """Lines of PPOCRLabel's `Label.txt`."""
    regions = _Regions.of(rows)
    text = pl.col("text")
    encoded = _json(transcription=text, points=pl.col("points"), difficult=text == UNREAD_TEXT)
    lists = _joined(regions.with_polygons(_with_direction(regions)), encoded, len(rows))
    # PPOCRLabel replaces these words all through a line, texts included, before it parses it.
    lists = lists.str.replace_many({"true": r"tru\u0065", "false": r"fals\u0065", "null": r"nul\u006c"})
    lists = lists.str.replace_many({r'":tru\u0065}': '":true}', r'":fals\u0065}': '":false}'})
    return pl.Series(names, dtype=pl.String) + "\t" + lists


def _with_direction(regions: _Regions) -> np.ndarray:
    """A level rectangle is read back upright from any first corner, so one upside down is put a hair off level."""
    points, starts = regions.points.copy(), regions.counts.cumsum() - regions.counts
    firsts = starts[regions.counts == 4]
    along = points[firsts + 1] - points[firsts]  # (N, 2)
    is_turned = (along[:, 0] < 0) & (along[:, 1] == 0)
    points[firsts[is_turned]] += _HAIR
    return points.round(2)


def label_studio_tasks(rows: pa.Table, addresses: list[str]) -> pl.Series:
    """Tasks with predictions, for Label Studio's stock OCR template. Points are percentages of the image's size."""
    regions = _Regions.of(rows)
    images = pl.DataFrame(rows.select(["path", "model", "width", "height"]))
    sizes = images.select("width", "height")[regions.fields["row"]]
    percents = 100 * regions.points / sizes.to_numpy().repeat(regions.counts, axis=0)
    frame = regions.with_polygons(percents.round(4)).hstack(sizes)
    # A region's shape and its text are separate results with one id. What they share is encoded once, and left open.
    shared = _json(
        id=pl.format("region{}", pl.int_range(pl.len())),
        to_name="image",
        original_width=pl.col("width"),
        original_height=pl.col("height"),
        score=pl.col("score"),
        value=pl.struct("points", closed=True),
    )
    frame = frame.select("row", shared=shared.str.strip_suffix("}}"), text=_json(text=pl.concat_list("text")))
    shape = "shared", pl.lit('},"from_name":"poly","type":"polygon"},')
    text = (
        "shared",
        "," + pl.col("text").str.strip_prefix("{"),
        pl.lit(',"from_name":"transcription","type":"textarea"}'),
    )
    results = _joined(frame, pl.concat_str(*shape, *text), len(rows))
    head = _json(data=pl.struct(ocr=pl.col("address")), meta=pl.struct("path")).str.head(-1)
    prediction = _json(model_version=pl.col("model")).str.head(-1)
    images = images.with_columns(address=pl.Series(addresses, dtype=pl.String), results=results)
    parts = head + ',"predictions":[' + prediction + ',"result":', "results", pl.lit("}]}")
    return images.select(pl.concat_str(parts)).to_series()


def encoded_lines(lines: pl.Series, ending: str = "\n") -> bytes:
    lines.to_frame().write_csv(
        buffer := io.BytesIO(), include_header=False, quote_style="never", line_terminator=ending
    )
    return buffer.getvalue()
