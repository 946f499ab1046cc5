"""The images that are most worth a person's time: the most doubtful, without near repeats."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from rapidfuzz import fuzz, process

from spotting.io.tables import RESULT_SCHEMA, Row, open_table, with_unread

MAX_IMAGES = 10_000
_MOST_CONSIDERED = 200_000
_SAME_TEXT, _SIMILAR_TEXT = 85, 50  # of 100; similar text is a repeat only in the same layout
_SAME_LAYOUT = 0.8  # the share of regions that have a twin
_MOST_REGIONS_COMPARED = 200


class _Image(NamedTuple):
    text: str
    regions: np.ndarray  # (N, 4): centre and size, as shares of the image's longer side


def least_sure(tables: list[str], count: int) -> pa.Table:
    """Up to `count` rows, the most doubtful first."""
    chosen: list[pa.Table] = []
    seen: list[_Image] = []
    texts: list[str] = []
    for rows in _by_doubt(tables, 4 * count):
        places = []
        for place, row in enumerate(row for batch in rows.to_batches(256) for row in batch.to_pylist()):
            if len(seen) < count and not _is_repeat(image := _image_of(row), seen, texts):
                places.append(place)
                seen.append(image)
                texts.append(image.text)
            if len(seen) == count:
                break
        chosen.append(rows.take(pa.array(places, pa.int64())))
        if len(seen) == count:
            break
    return pa.concat_tables([RESULT_SCHEMA.empty_table(), *chosen], promote_options="default")


def _doubts(table: str) -> pl.DataFrame:
    """The expected number of wrong or unread words, over the root of their number, or long pages would win."""
    with open_table(table, RESULT_SCHEMA) as file:
        rows = pl.DataFrame(file.read(["words.list.element.score", "text", "unread"], use_threads=False))
    words, text = pl.col("words"), pl.col("text")
    unread = pl.col("unread").list.len().fill_null(0) if "unread" in rows else pl.lit(0)
    wrong = words.list.eval(1 - pl.element().struct.field("score")).list.sum() + unread
    return rows.with_row_index("row").select(
        "row",
        doubt=(wrong / (words.list.len() + unread).sqrt()).fill_nan(0),
        text=pl.when(text != "").then(text.hash()),
    )


def _by_doubt(tables: list[str], first_batch: int) -> Iterator[pa.Table]:
    """In growing batches. Of images with the very same text, only the most doubtful comes."""
    ranked = pl.DataFrame()
    for number, table in enumerate(tables):
        found = _doubts(table).filter(pl.col("doubt") > 0).with_columns(table=number)
        ranked = pl.concat([ranked, found]) if number else found
        if len(ranked) > 2 * _MOST_CONSIDERED or number == len(tables) - 1:
            ranked = ranked.sort("doubt", descending=True, maintain_order=True)
            ranked = ranked.filter(pl.col("text").is_null() | pl.col("text").is_first_distinct()).head(_MOST_CONSIDERED)
    start, size = 0, max(first_batch, 1000)
    while len(batch := ranked.slice(start, size).with_row_index("rank").sort("table")):
        parts = []
        for number, places in groupby(batch.select("table", "row").iter_rows(), lambda place: place[0]):
            with open_table(tables[number], RESULT_SCHEMA) as file:
                parts.append(with_unread(file.read()).take([row for _, row in places]))
        yield pa.concat_tables(parts, promote_options="default").take(batch["rank"].arg_sort().to_arrow())
        start, size = start + size, min(2 * size, 4 * MAX_IMAGES)


def _image_of(row: Row) -> _Image:
    boxes = [region["box"] for region in (*row["words"], *(row["unread"] or ()))][:_MOST_REGIONS_COMPARED]
    regions = np.array([[box[name] for name in ("cx", "cy", "w", "h")] for box in boxes])
    return _Image(row["text"].casefold(), regions / max(row["width"], row["height"]))


def _is_repeat(image: _Image, seen: list[_Image], texts: list[str]) -> bool:
    """Two frames of one scene are misread differently, but their words lie in the same places."""
    for _, likeness, place in process.extract_iter(image.text, texts, scorer=fuzz.ratio, score_cutoff=_SIMILAR_TEXT):
        if (image.text and likeness >= _SAME_TEXT) or _is_same_layout(image.regions, seen[place].regions):
            return True
    return False


def _is_same_layout(first: np.ndarray, second: np.ndarray) -> bool:
    """A twin's centre and size are within half a text height."""
    gaps = np.abs(first[:, None] - second[None]).max(axis=2)  # (N, M)
    twins = (gaps < first[:, 3:] / 2).any(axis=1).sum()
    return bool(twins >= _SAME_LAYOUT * max(len(first), len(second)))
