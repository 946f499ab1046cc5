"""What a folder of shards holds."""

from itertools import chain, islice, zip_longest
from typing import Any

import polars as pl
import pyarrow.parquet as pq
from PIL import Image

from spotting.data.scenes import Scene
from spotting.data.shards import REJECTS, Shards
from spotting.io import drawing, files
from spotting.io.tables import SHARD_SCHEMA, open_table

_MEASURES = {"height": "h", "width": "w", "angle": "angle", "length": "length"}
_QUANTILES = {"least": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "most": 1}


def summarise(shards: Shards, charset: str) -> dict[str, Any]:
    """Counts, the spread of the words' measures, what a model of that charset cannot learn, leaks and rejects."""
    images, words, characters = (pl.concat(frames) for frames in zip(*map(_tabulate, shards.files), strict=True))
    splits = images.group_by("split").agg(images=pl.len(), words=pl.sum("words"), ignored_words=pl.sum("ignored_words"))
    unknown = characters.filter(~pl.col("character").is_in(list(charset))).group_by("character").agg(pl.sum("count"))
    return {
        "identity": shards.identity,
        "splits": splits.sort("split").to_dicts(),
        "words": [{"measure": name} | _spread(words, column) for name, column in _MEASURES.items()],
        "outside_charset": unknown.sort("count", "character", descending=True).to_dicts(),
        "in_several_splits": _leaks(images),
        "rejects": _rejects(shards),
    }


def _spread(words: pl.DataFrame, column: str) -> dict[str, float | None]:
    quantiles = {name: words[column].quantile(share) for name, share in _QUANTILES.items()}
    return {name: None if value is None else round(value, 1) for name, value in quantiles.items()}


def _leaks(images: pl.DataFrame) -> list[dict[str, Any]]:
    """Images whose bytes are in more than one split."""
    copies = images.sort("split", "id").group_by("content").agg(splits=pl.col("split").unique().sort(), ids="id")
    return copies.filter(pl.col("splits").list.len() > 1).drop("content").to_dicts()


def _tabulate(table: str) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """One shard, without its bulk: a row for each image, for each word that counts, and for each character."""
    with open_table(table, SHARD_SCHEMA) as file:
        rows = pl.DataFrame(file.read(["id", "split", "image", "words"]))
    ignored = pl.col("words").list.eval(pl.element().struct.field("ignore"))
    images = rows.select(
        "id",
        "split",
        content=pl.col("image").hash(),
        words=ignored.list.len() - ignored.list.sum(),
        ignored_words=ignored.list.sum(),
    )
    words = rows.select("words").explode("words").unnest("words").filter(~pl.col("ignore"))
    measures = words.select(pl.col("box").struct.field("w", "h", "angle"), length=pl.col("text").str.len_chars())
    characters = words.select(character=pl.col("text").str.split("")).explode("character").drop_nulls()
    return images, measures.cast(pl.Float32), characters.group_by("character").agg(count=pl.len())


def _rejects(shards: Shards) -> list[dict[str, Any]]:
    fs, path = files.resolve(files.join(shards.location, REJECTS))
    if not fs.exists(path):
        return []
    with fs.open(path) as file:
        reasons = pl.DataFrame(pq.read_table(file)).group_by("kind", "reason")
    return reasons.agg(count=pl.len(), example=pl.first("file")).sort("count", "reason", descending=True).to_dicts()


def sample_picture(shards: Shards, count: int) -> Image.Image:
    """The first rows of each split, with their labels drawn. Shards are shuffled, so these are a fair sample."""
    in_turn = chain.from_iterable(zip_longest(*(split.rows() for split in shards.splits.values())))
    scenes = map(Scene.from_row, islice(filter(None, in_turn), count))
    return drawing.contact_sheet([drawing.draw(scene.image, scene.labels, 800) for scene in scenes])
