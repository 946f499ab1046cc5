"""Cuts labels of whole lines into words, where a model sees as many words as the label has."""

from dataclasses import replace

import numpy as np
import shapely
from rapidfuzz import fuzz

from spotting.data.labels import Label
from spotting.results import Word

_LEAST_LIKENESS = 50  # percent, between a word as read and as labelled
_COVERED = 0.5  # share of a word's area that lies in a label


def aligned(labels: list[Label], words: list[Word]) -> list[Label]:
    """The labels, with lines cut into words where that is sure. Words that no label covers are ignored places."""
    if not words or any(label.polygon is None for label in labels):
        return labels
    places = np.array([shapely.make_valid(shapely.Polygon(word.polygon)) for word in words])
    is_labelled, result = np.zeros(len(words), bool), []
    for label in labels:
        outline = shapely.make_valid(shapely.Polygon(label.polygon))
        is_inside = shapely.area(shapely.intersection(places, outline)) > _COVERED * shapely.area(places)
        is_labelled |= is_inside
        result += _words_of(label, [words[index] for index in np.flatnonzero(is_inside)])
    skipped = (words[index] for index in np.flatnonzero(~is_labelled))
    return [*result, *(Label("", np.array(word.polygon), ignore=True) for word in skipped)]


def _words_of(line: Label, words: list[Word]) -> list[Label]:
    texts = line.text.split()
    if line.ignore or line.polygon is None or len(texts) < 2 or len(texts) != len(words):
        return [line]
    direction = line.polygon[1] - line.polygon[0]
    pairs = list(zip(texts, sorted(words, key=lambda word: direction @ word.box[:2]), strict=True))
    if any(fuzz.ratio(text.upper(), word.text.upper()) < _LEAST_LIKENESS for text, word in pairs):
        return [line]
    return [replace(line, text=text, polygon=np.array(word.polygon), chars=None) for text, word in pairs]
