"""Cuts labels of whole lines into words, where a model sees as many words as the label has."""

from dataclasses import replace
from itertools import compress

import numpy as np
import shapely
from rapidfuzz import fuzz

from spotting.data.labels import Label
from spotting.geometry.boxes import overlap_areas, shapes
from spotting.results import Word

_LEAST_LIKENESS = 50  # percent, between a word as read and as labelled
_COVERED = 0.5  # share of a word's area that lies in a label


def aligned(labels: list[Label], words: list[Word]) -> list[Label]:
    """The labels, with lines cut into words where that is sure. Words that no label covers are ignored places."""
    if not words or any(label.polygon is None for label in labels):
        return labels
    is_inside, result = _is_inside(labels, words), []
    for label, own in zip(labels, is_inside, strict=True):
        result += _words_of(label, list(compress(words, own)))
    return [*result, *(Label("", np.array(word.polygon), ignore=True) for word in unlabelled(labels, words))]


def unlabelled(labels: list[Label], words: list[Word]) -> list[Word]:
    return list(compress(words, ~_is_inside(labels, words).any(0)))


def _is_inside(labels: list[Label], words: list[Word]) -> np.ndarray:
    """(labels, words)."""
    outlines = shapes([label.polygon for label in labels if label.polygon is not None])
    places = shapes([np.array(word.polygon) for word in words])
    return np.asarray(overlap_areas(outlines, places) > _COVERED * shapely.area(places))


def _words_of(line: Label, words: list[Word]) -> list[Label]:
    texts = line.text.split()
    if line.ignore or line.polygon is None or len(texts) < 2 or len(texts) != len(words):
        return [line]
    direction = line.polygon[1] - line.polygon[0]
    pairs = list(zip(texts, sorted(words, key=lambda word: direction @ word.box[:2]), strict=True))
    if any(fuzz.ratio(text.upper(), word.text.upper()) < _LEAST_LIKENESS for text, word in pairs):
        return [line]
    return [replace(line, text=text, polygon=np.array(word.polygon), chars=None) for text, word in pairs]
