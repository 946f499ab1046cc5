"""A folder of shards, opened for training, evaluating or inspecting."""

import hashlib
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spotting.errors import SpotError
from spotting.io import files
from spotting.io.retry import with_retries
from spotting.io.tables import SHARD_SCHEMA, Row, open_table

MANIFEST, PLAN, REJECTS = (files.join(files.META, name) for name in ("manifest.json", "plan.json", "rejects.parquet"))
HELD_OUT = "held-out"  # names the train rows that training leaves for validation
ROWS_PER_GROUP = 16  # training reads row groups at random
_ROWS_PER_DRAW = 6
_FEWEST_TO_HOLD_OUT = 20
_STRAY_CASE_SHARE = 0.02


class Group(NamedTuple):
    """A row group, and how many of its rows belong to one split."""

    file: str
    number: int
    rows: int


@dataclass(frozen=True)
class Split:
    """One split's rows. `held_out` is the share of them that training leaves for validation, chosen by id."""

    name: str
    groups: tuple[Group, ...]
    held_out: float = 0.0
    only_held_out: bool = False

    def __len__(self) -> int:
        """An estimate, for the held-out rows."""
        return math.ceil(sum(group.rows for group in self.groups) * (self.held_out if self.only_held_out else 1))

    @property
    def title(self) -> str:
        return HELD_OUT if self.only_held_out else self.name

    def is_held_out(self, id: str) -> bool:
        return zlib.crc32(id.encode()) < self.held_out * 2**32

    def read(self, group: Group, columns: list[str] | None = None) -> list[Row]:
        rows = with_retries(_read_group, group, columns and list({*columns, "id", "split"})).to_pylist()
        rows = [row for row in rows if row["split"] == self.name]
        return [row for row in rows if self.is_held_out(row["id"])] if self.only_held_out else rows

    def rows(self, columns: list[str] | None = None) -> Iterator[Row]:
        for group in self.groups:
            yield from self.read(group, columns)

    def draw(self, rng: np.random.Generator, count: int) -> list[Row]:
        """Rows at random, none of them held out."""
        drawn: list[Row] = []
        odds = np.cumsum([group.rows for group in self.groups])
        while len(drawn) < count:
            group = self.groups[odds.searchsorted(rng.integers(odds[-1]), side="right")]
            table = with_retries(_read_group, group)
            keys = zip(table["id"].to_pylist(), table["split"].to_pylist(), strict=True)
            usable = [
                index for index, (id, split) in enumerate(keys) if split == self.name and not self.is_held_out(id)
            ]
            for index in rng.permutation(usable)[: min(_ROWS_PER_DRAW, count - len(drawn))].tolist():
                drawn += table.slice(index, 1).to_pylist()
        return drawn


class Census(NamedTuple):
    """Of the train rows' words that are not ignored: their characters, and how many there are of each shape."""

    characters: Counter[str]
    shapes: Counter[tuple[int, int]]  # characters, and the box's width over its height, rounded up

    @property
    def case(self) -> Literal["upper", "lower", "mixed"]:
        """Labels that are nearly all in one case were probably typed without regard to the print's."""
        upper, lower = (
            sum(count for character, count in self.characters.items() if is_of_case(character))
            for is_of_case in (str.isupper, str.islower)
        )
        if min(upper, lower) >= _STRAY_CASE_SHARE * (upper + lower):
            return "mixed"
        return "upper" if upper > lower else "lower"


@dataclass(frozen=True)
class Shards:
    location: str
    files: tuple[str, ...]
    splits: dict[str, Split]
    manifest: dict[str, Any]
    identity: str
    """The same for the same data, wherever it lies."""

    @classmethod
    def open(cls, location: str) -> "Shards":
        given, location = location, files.absolute(location)
        if not files.exists(location):
            raise SpotError(f"{given}: no such folder")
        has_manifest = files.exists(files.join(location, MANIFEST))
        if not has_manifest and files.exists(files.join(location, PLAN)):
            raise SpotError(f"{given}: only partly written; run the command that made it again to finish it")
        if not (tables := files.list_tables(location)):
            raise SpotError(f"{given}: holds no shards; make them with `spot prepare` or `spot synth`")
        manifest = json.loads(files.read_bytes(files.join(location, MANIFEST))) if has_manifest else {}
        groups: dict[str, list[Group]] = {}
        digest = hashlib.sha256(manifest.get("content", "").encode())
        for table in tables:
            with open_table(table, SHARD_SCHEMA) as file:
                for number in range(file.num_row_groups):
                    digest.update(b"%d " % file.metadata.row_group(number).total_byte_size)
                    for name, rows in _split_counts(file, number).items():
                        groups.setdefault(name, []).append(Group(table, number, rows))
        splits = {name: Split(name, tuple(members)) for name, members in groups.items()}
        if has_manifest and (held := sum(map(len, splits.values()))) != manifest["images"]:
            raise SpotError(f"{given}: holds {held} images, but its manifest lists {manifest['images']}")
        return cls(location, tuple(tables), splits, manifest, digest.hexdigest()[:12])

    def split(self, *names: str) -> Split:
        """The first of these splits that has rows."""
        for name in names:
            if name in self.splits:
                return self.splits[name]
            if name == HELD_OUT and "train" in self.splits and (train := self.for_training()).held_out:
                return replace(train, only_held_out=True)
        raise SpotError(f"{self.location}: has no {' or '.join(names)} rows, only {', '.join(sorted(self.splits))}")

    @cached_property
    def census(self) -> Census:
        with ThreadPoolExecutor(8) as pool:
            parts = list(pool.map(_census, self.files))
        return Census(*(sum(counts, Counter()) for counts in zip(*parts, strict=True)))

    def for_training(self) -> Split:
        """The `train` rows. Without `val` rows, a tenth of them is held out, or less of a large dataset."""
        train = self.split("train")
        if "val" in self.splits or len(train) < _FEWEST_TO_HOLD_OUT:
            return train
        return Split(train.name, train.groups, min(0.1, max(0.01, 500 / len(train))))

    def validation_rows(self) -> Iterator[Row]:
        with suppress(SpotError):
            split = self.split("val", HELD_OUT)
            return split.rows()
        return iter(())


def _read_group(group: Group, columns: list[str] | None = None) -> pa.Table:
    with open_table(group.file, SHARD_SCHEMA) as file:
        return file.read_row_group(group.number, columns, use_threads=False)


def _census(location: str) -> Census:
    with open_table(location, SHARD_SCHEMA) as file:
        leaves = [file.schema.column(index).path for index in range(len(file.schema))]
        wanted = [leaf for leaf in leaves if leaf.endswith(("split", ".text", ".ignore", ".box.w", ".box.h"))]
        rows = file.read(wanted, use_threads=False).filter(pc.field("split") == "train")
    words = [word for word in pc.list_flatten(rows["words"]).to_pylist() if not word["ignore"]]
    aspects = (math.ceil(word["box"]["w"] / max(word["box"]["h"], 1)) if word["box"] else 0 for word in words)
    lengths = (len(word["text"]) for word in words)
    return Census(Counter("".join(word["text"] for word in words)), Counter(zip(lengths, aspects, strict=True)))


def _split_counts(file: pq.ParquetFile, number: int) -> dict[str, int]:
    """The footer answers this where a row group holds one split."""
    group = file.metadata.row_group(number)
    column = next(index for index in range(group.num_columns) if group.column(index).path_in_schema == "split")
    summary = group.column(column).statistics
    if summary is not None and summary.has_min_max and summary.min == summary.max and not summary.null_count:
        return {summary.min: group.num_rows}
    return Counter(map(str, file.read_row_group(number, ["split"])["split"].to_pylist()))
