"""What a folder of shards holds."""

from itertools import chain, islice, zip_longest
from typing import Any

import polars as pl
import pyarrow.parquet as pq
from PIL import Image

from spotting import drawing, files
from spotting.scenes import Scene
from spotting.shards import REJECTS, Shards
from spotting.tables import SHARD_SCHEMA, open_table


def summarise(shards: Shards) -> dict[str, Any]:
    """Counts for each split, and rejects by reason."""
    ignored = pl.col("words").list.eval(pl.element().struct.field("ignore"))
    counts = []
    for table in shards.files:
        with open_table(table, SHARD_SCHEMA) as file:
            frame = pl.DataFrame(file.read(["split", "words"]))
        counts.append(frame.select("split", labels=ignored.list.len(), ignored=ignored.list.sum()))
    splits = (
        pl.concat(counts)
        .group_by("split")
        .agg(images=pl.len(), words=(pl.col("labels") - pl.col("ignored")).sum(), ignored_words=pl.sum("ignored"))
    )
    return {"identity": shards.identity, "splits": splits.sort("split").to_dicts(), "rejects": _rejects(shards)}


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
