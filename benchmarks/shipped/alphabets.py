"""Teaches glass-fast's reader the other alphabets, spaces and marks on one CPU core, keeping what it knows of English.

    python benchmarks/shipped/alphabets.py START OUT CROPS MINUTES ICDAR RECEIPTS PLATES

The detector and the reader's convolutions stay as they are, so their features of CROPS crops are computed once. The
rest of the reader learns from those: from the labels, and on plain English words also from the starting model. What
that model misreads is drawn more often. Assets are those of the recipe `glass-fast-gpu`. MINUTES is wall time in all.
"""

import sys
import time
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.geometry import outlines
from spotting.geometry.resampling import padded, resized, straightened
from spotting.models import ctc
from spotting.models.dense import layout
from spotting.models.folder import ModelFolder
from spotting.models.glass_fast import crops
from spotting.models.glass_fast.network import augmented_crops
from spotting.models.glass_fast.phrases import TURNED_SHARE, phrases_of
from spotting.models.glass_fast.word_batch import Transcripts
from spotting.models.network import fold_norms, load_network, placed, save_network
from spotting.synth.chance import log_uniform, pick
from spotting.synth.renderer import Renderer
from spotting.training.run import Run
from spotting.training.start import starting_network
from spotting.training.state import TrainingState
from spotting_jobs.recipe_files import load_recipe

LANGUAGES = {"english": 9, "western": 4, "central": 8, "other-latin": 1, "vietnamese": 6, "cyrillic": 3, "balkan": 1}
LANGUAGES |= {"greek": 2, "simplified": 2, "japanese": 1, "korean": 1, "unread": 2, "other-unread": 1}
REAL_SHARES = (0.2, 0.02, 0.1)  # of the scenes: ICDAR 2015, receipts, plates
SPANS = (*[1] * 12, *[2] * 5, 3, 3)
SPANS_PER_STEP, CONTEXT_DROPOUT, OTHER_ODDS = 120, 0.12, 0.35


class Example(NamedTuple):
    local: Tensor  # (channels, 4, steps)
    context: Tensor  # (32, 4, steps)
    text: str
    turned: bool
    caseless: bool
    odds: float  # of being drawn
    taught: Tensor | None  # (steps, the starting model's classes): its probabilities, where they are to be kept


def draw_scene(spans: int) -> tuple[Scene, int]:
    """A scene, and how many crops it may give."""
    source = np.searchsorted(np.cumsum(REAL_SHARES), rng.random())
    if source == len(REAL_SHARES):
        return renderer.render_block(rng, crops.MAX_ASPECT * spans * rng.uniform(0.7, 1.15)), 10
    [row] = real[source].draw(rng, 1)
    return Scene.from_row(row).with_case_marked(), 40


def context_of(scene: Scene, regions: np.ndarray, steps: int) -> np.ndarray:
    """(N, 4, steps, 32): the detector's features, seen at about the size that the search would choose."""
    scale = float(np.clip(log_uniform(rng, 22, 36) / np.median(outlines.sizes(regions)[1]), 0.9, 2))
    low = np.maximum(regions.min((0, 1, 2)) - 48, 0).astype(int)
    high = (regions.max((0, 1, 2)) + 48).astype(int)
    part = scene.image[low[1] : high[1], low[0] : high[0]]
    scale = min(scale, (250_000 / part[..., 0].size) ** 0.5)
    view = padded(resized(part, *(max(1, round(side * scale)) for side in part.shape[1::-1])), 32)
    features = teacher.detector(torch.from_numpy(np.ascontiguousarray(view))[None])[1][0].permute(1, 2, 0).numpy()
    return straightened(features, (regions - low) * scale / layout.STRIDE, crops.CONTEXT_HEIGHT, steps)


@torch.no_grad()
def examples_of(scene: Scene, spans: int, most: int) -> list[Example]:
    phrases = [one for one in phrases_of(scene, charset, spans, rng) if ctc.can_encode(one.text, charset)][:most]
    if not phrases:
        return []
    # Photographed words are few, so each is cut twice.
    phrases *= 2 if most > 10 and len(phrases) < 10 else 1
    regions = outlines.misplaced(np.array([one.region for one in phrases]), crops.CROP_MARGINS, rng)
    is_turned = rng.random(len(regions)) < TURNED_SHARE
    regions[is_turned] = outlines.turned(regions[is_turned])
    width = spans * crops.CROP_WIDTH
    cuts = torch.from_numpy(straightened(scene.image, regions, crops.CROP_HEIGHT, width)).permute(0, 3, 1, 2)
    local = teacher.reader.local_features(augmented_crops(cuts, reader, rng) if rng.random() < 0.6 else cuts.float())
    context = torch.zeros(len(cuts), layout.CONTEXT, *local.shape[2:])
    if rng.random() > CONTEXT_DROPOUT:
        context = torch.from_numpy(context_of(scene, regions, width // crops.STEP)).permute(0, 3, 1, 2)

    chances = teacher.reader.class_output(teacher.reader.fused_steps(local, context)).softmax(2)
    readings, confidences = ctc.decode(chances.numpy(), teacher.reader.charset)
    examples = []
    for at, one in enumerate(phrases):
        # What is nearly right teaches the most; what is far off is mostly illegible.
        wrong_share = Levenshtein.normalized_distance(readings[at].lower(), one.text.lower())
        is_telling = not is_turned[at] and wrong_share < 0.4 and (wrong_share > 0 or confidences[at] < 0.9)
        taught = chances[at].half() if one.text.isascii() and one.text.isalnum() else None
        maps = local[at].half(), context[at].half()
        examples.append(Example(*maps, one.text, is_turned[at], one.caseless, 1 if is_telling else OTHER_ODDS, taught))
    return examples


def losses_of(examples: list[Example]) -> dict[str, Tensor]:
    local, context, texts, turned, caseless, _, taught = zip(*examples, strict=True)
    maps = (torch.stack(part).float().contiguous(memory_format=torch.channels_last) for part in (local, context))
    steps = reader.fused_steps(*maps)
    logits, upside_down = reader.class_output(steps), reader.turn_output(steps.mean(1))[:, 0]
    truth = Transcripts(*ctc.encode(list(texts), charset), np.array(turned), np.array(caseless))
    losses = reader.losses_of(logits, upside_down, truth)
    if kept := [at for at, one in enumerate(taught) if one is not None]:
        wanted = torch.stack([taught[at] for at in kept]).float()
        own = logits[kept].log_softmax(2)[..., : wanted.shape[2]]  # the new charset begins with the old
        losses["kept"] = F.kl_div(own, wanted, reduction="sum") / len(examples)
    return losses


start, out, count, minutes, *data = sys.argv[1:]
began, rng = time.monotonic(), np.random.default_rng(1)
words = [f"assets/words/{name}" for name, times in LANGUAGES.items() for _ in range(times)]
recipe = load_recipe("glass-fast-gpu", [f"pretrained={start}", f"assets.words={words}", "data_weights=[]"])
recipe = replace(recipe, frozen=("detector", "reader.local"), learning_rate=6e-4, weight_decay=0.01, ema=0.99)
renderer, real = Renderer(recipe.assets), [Shards.open(location).for_training() for location in data]
teacher = placed(fold_norms(load_network(ModelFolder.find(start))), torch.device("cpu"))
state = TrainingState(starting_network(Run.open(recipe, [], None, "start", out), False), recipe, torch.device("cpu"))
reader, charset = state.network.reader.eval(), recipe.model.charset

by_spans: dict[int, list[Example]] = defaultdict(list)
while sum(spans * len(examples) for spans, examples in by_spans.items()) < int(count):
    scene, most = draw_scene(spans := pick(rng, SPANS))
    by_spans[spans] += examples_of(scene, spans, most)
print({spans: len(examples) for spans, examples in by_spans.items()}, f"crops in {time.monotonic() - began:.0f} s")

seconds, began = 60 * float(minutes) - (time.monotonic() - began), time.monotonic()
odds = {spans: np.array([one.odds for one in examples], float) for spans, examples in by_spans.items()}
total = sum(spans * len(examples) for spans, examples in by_spans.items())
while (progress := (time.monotonic() - began) / seconds) < 1:
    sums = defaultdict(float)
    for spans, examples in by_spans.items():
        share = spans * len(examples) / total
        drawn = rng.choice(
            len(examples), max(2, round(share * SPANS_PER_STEP / spans)), p=odds[spans] / odds[spans].sum()
        )
        losses = losses_of([examples[at] for at in drawn])
        (share * sum(losses.values())).backward()
        sums |= {name: sums[name] + share * loss.item() for name, loss in losses.items()}
    # New classes' rows have far to go.
    rows = reader.class_output.weight.detach().clone()
    state.update(recipe.learning_rate_at(progress))
    reader.class_output.weight.data[96:].lerp_(rows[96:], -5)
    if state.step % 25 == 0:
        print(f"{progress:.0%}, step {state.step}:", *(f"{name} {loss:.3f}" for name, loss in sums.items()), flush=True)
    if state.step % 100 == 0:
        save_network(state.average, recipe.model).copy_to(f"{out}/model")
save_network(state.average, recipe.model).copy_to(f"{out}/model")
