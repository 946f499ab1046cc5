"""Words and phrases for a reader to learn from. Needs no PyTorch."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import lines, outlines
from spotting.geometry.resampling import straightened
from spotting.models import Batch, ctc
from spotting.models.glass_fast import crops
from spotting.models.word_targets import SMALLEST_READ, is_stacked, reading_of

TURNED_SHARE = 0.06
_WIDEST_SPACE = 1.0  # in word heights
_ALONE_SHARE = 0.55  # of the words in crops of one span


class Phrase(NamedTuple):
    text: str
    region: np.ndarray  # (2, RIBS, 2)
    caseless: bool
    words: int  # labels that it joins


def phrases_of(scene: Scene, charset: str, spans: int, rng: np.random.Generator) -> list[Phrase]:
    """The scene's legible words, alone or with their neighbours, that suit a crop of that many spans."""
    regions = scene.outlines()
    legible = np.flatnonzero(~scene.ignored() & scene.whole_words() & (outlines.sizes(regions)[1] >= SMALLEST_READ))
    labels, regions = [scene.labels[index] for index in legible], regions[legible]
    if not labels:
        return []
    lengths, heights = outlines.sizes(regions)
    following, gaps = lines.successors(regions, _WIDEST_SPACE)
    stays_alone = np.array([not label.text or len(label.polygon) > 4 or is_stacked(label) for label in labels])  # type: ignore[arg-type]
    following[stays_alone | stays_alone[following]] = -1

    span_aspect, groups = crops.span_aspect(charset), list[list[int]]()
    for chain in lines.chains(following):
        room = 0.0
        for index in chain:
            if lengths[index] > room:
                is_alone = spans == 1 and rng.random() < _ALONE_SHARE
                room = 0 if is_alone else heights[index] * span_aspect * (spans + rng.uniform(-0.3, 0.15))
                groups.append([])
            groups[-1].append(index)
            room -= lengths[index] + gaps[index] * heights[index]
    around = lines.envelopes(regions, groups)
    needed = np.divide(*outlines.sizes(around)) / span_aspect
    phrases = []
    for number in rng.permutation(np.flatnonzero(crops.suits(needed, spans))):
        members = [labels[index] for index in groups[number]]
        text = " ".join(reading_of(member, charset) for member in members)
        phrases.append(Phrase(text, around[number], all(member.caseless for member in members), len(members)))
    return phrases


def joined_labels(scene: Scene, charset: str, rng: np.random.Generator) -> list[Label]:
    """Some runs of neighbouring words, short and long, each as one label. They teach the space."""
    labels = []
    for spans, most in ((1, 6), (int(rng.integers(2, 4)), 16)):
        joined = [phrase for phrase in phrases_of(scene, charset, spans, rng) if phrase.words > 1][:most]
        labels += [Label(one.text, outlines.corners(one.region[None])[0], caseless=one.caseless) for one in joined]
    return labels


def crop_batch(
    scenes: Iterable[tuple[Scene, int]], charset: str, spans: int, count: int, rng: np.random.Generator
) -> Batch:
    """`count` crops (N, 32, W, 3) with their `words.*` targets. Each scene comes with the most that it may give."""
    cuts, texts, turned, caseless = [], list[str](), [], []
    for scene, most in scenes:
        known = [phrase for phrase in phrases_of(scene, charset, spans, rng) if ctc.can_encode(phrase.text, charset)]
        if phrases := known[: min(most, count - len(texts))]:
            regions = outlines.misplaced(np.array([phrase.region for phrase in phrases]), crops.CROP_MARGINS, rng)
            is_turned = rng.random(len(regions)) < TURNED_SHARE
            regions[is_turned] = outlines.turned(regions[is_turned])
            cuts.append(straightened(scene.image, regions, crops.CROP_HEIGHT, spans * crops.CROP_WIDTH))
            texts += [phrase.text for phrase in phrases]
            turned += is_turned.tolist()
            caseless += [phrase.caseless for phrase in phrases]
        if len(texts) == count:
            break
    if not texts:
        # A turned crop with no text teaches nothing, but still gives each weight a gradient.
        cuts = [np.zeros((1, crops.CROP_HEIGHT, crops.CROP_WIDTH, 3), np.uint8)]
        texts, turned, caseless = [""], [True], [False]
    classes, lengths = ctc.encode(texts, charset)
    targets = {"classes": classes, "lengths": lengths, "turned": np.array(turned), "caseless": np.array(caseless)}
    return {"crops": np.concatenate(cuts)} | {f"words.{name}": part for name, part in targets.items()}
