"""What kind of labels a dataset has, and so what fine-tuning will learn from them."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

from spotting.data.scenes import Scene
from spotting.data.shards import Census, Shards
from spotting.spotter import Spotter
from spotting.training.alignment import unlabelled
from spotting.training.evidence import is_line

_IMAGES, _IMAGES_READ = 500, 8
_SURE = 0.8  # a word's score


@dataclass(frozen=True, slots=True)
class Survey:
    """Of the labels of the first images, which are a fair sample since shards are shuffled."""

    labels: int
    lines: int
    without_position: int
    case: str
    images_read: int
    words_read: int
    """Those that the model is sure of."""
    words_unlabelled: int

    @classmethod
    def of(cls, shards: Shards, spotter: Spotter) -> "Survey":
        splits = [shards.splits[name] for name in ("train", "val", "test") if name in shards.splits]
        rows = islice(chain.from_iterable(split.rows(["words"]) for split in splits), _IMAGES)
        words = [word for row in rows for word in row["words"] if not word["ignore"]]
        case = Census(Counter("".join(word["text"] for word in words)), Counter()).case
        images, read, skipped = 0, 0, 0
        for row in islice(chain.from_iterable(split.rows() for split in splits), _IMAGES_READ):
            if all(word["box"] for word in row["words"]) and not spotter.config.is_one_string:
                scene = Scene.from_row(row)
                sure = [word for word in spotter.read(scene.image).words if word.score >= _SURE]
                images, read, skipped = images + 1, read + len(sure), skipped + len(unlabelled(scene.labels, sure))
        lines = sum(is_line(word["text"]) for word in words)
        return cls(len(words), lines, sum(not word["box"] for word in words), case, images, read, skipped)

    def findings(self) -> list[str]:
        if not self.labels:
            return []
        if self.without_position:
            found = [f"{self.without_position / self.labels:.0%} of the labels have no position."]
        elif self.lines > self.labels / 100:
            found = [
                f"{self.lines / self.labels:.0%} of the labels are lines: they teach text, but not where words end."
            ]
        else:
            found = ["The labels are words."]
        found.append(
            f"They are in {self.case} case" + ("." if self.case == "mixed" else ", so they do not teach case.")
        )
        sample = f"of {self.words_read:,} words that the model is sure of in {self.images_read} images"
        if self.words_unlabelled:
            found.append(
                f"Likely gaps: {self.words_unlabelled:,} {sample} have no label. They do not teach background."
            )
        elif self.words_read:
            found.append(f"No gaps seen: each {sample} has a label.")
        return found
