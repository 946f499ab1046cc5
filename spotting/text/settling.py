"""Turns shapes back into letters, so that each word is in one script. See `spotting.text.shapes`."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from spotting.text import scripts
from spotting.text.common_words import LOOK_LATIN
from spotting.text.shapes import SHARED_SHAPES

# Besides the shared shapes, what a letter of another script is most likely to have been.
_NEAR_SHAPES = {
    "latin": dict(zip("УПГкиптвнмгьзЗμιυρηχαγωεάέίύ", "YNTkunmBHMrb33uiupnxaywEáéíú", strict=True)),
    "cyrillic": dict(zip("YyunmkrbgNRWwπτφρχαεη", "УуипткгьдИЯШшптфрхаєп", strict=True)),
    "greek": dict(zip("УuúiíïpxaánywáüтпфєЛc", "Υυύιίϊρχαάηγωάϋτπφελς", strict=True)),
}
_TABLES = {
    script: str.maketrans(near | {shape: letter for letter, shape in SHARED_SHAPES.get(script, {}).items()})
    for script, near in _NEAR_SHAPES.items()
}
# The classes that are a letter of each script.
_SHAPES = {
    script: {SHARED_SHAPES.get(script, {}).get(letter, letter) for letter in letters}
    for script, letters in scripts.LETTERS.items()
}
_KNOWN_WORDS = {
    word: script
    for script in ("greek", "cyrillic")
    for word in LOOK_LATIN[script].translate(str.maketrans(SHARED_SHAPES[script])).split()
}
_LETTERS = re.compile(f"[{''.join(scripts.LETTERS.values())}]+")
_TO_FULL_WIDTH = re.compile(f"(?<={scripts.UNSPACED.pattern})[,:;!?)]|[(](?={scripts.UNSPACED.pattern})")
_NOT_RUSSIAN = re.compile("[IiÏïJjSsҐґЄєЂђЉљЊњЋћЏџ]")  # as shapes
_BROKEN_YERU = re.compile("[ьы][li1]")
_NUMBER_WITH_L = re.compile(r"(?=.*\d)(?=.*l[\dl])[\dl.,:/%-]+")  # a last l alone may be litres
_NEIGHBOURS = 6


def settled(texts: list[str], centres: np.ndarray, is_wanted: Callable[[str], bool] | None = None) -> list[str]:
    """A picture's words, given as shapes at `centres` (N, 2).

    Letters that could be of several scripts follow the user's wishes, else the nearest words that leave no doubt.
    """
    texts = [_TO_FULL_WIDTH.sub(lambda sign: chr(ord(sign[0]) + 0xFEE0), _mended(text)) for text in texts]
    evident = [_evident_script(text) for text in texts]
    if is_wanted is None and all(text.isascii() for text in texts) and set(evident) <= {"latin", None}:
        return texts
    witnesses = np.flatnonzero([script is not None for script in evident])

    cyrillic = "".join(_main_letters(texts[index]) for index in witnesses if evident[index] == "cyrillic")
    is_russian = not _NOT_RUSSIAN.search(cyrillic)

    def settle(index: int, found: re.Match[str]) -> str:
        letters = found[0]
        possible = _likeliest_scripts(letters)
        if is_wanted and (wanted := [one for one in possible if is_wanted(letters.translate(_TABLES[one]))]):
            possible = wanted
        if len(possible) > 1 and is_russian and _NOT_RUSSIAN.search(letters):
            possible = [script for script in possible if script != "cyrillic"]
        if len(possible) > 1:
            distances = np.abs((centres[witnesses] - centres[index]) * (1, 3)).sum(1)
            votes = Counter[str | None]({_KNOWN_WORDS.get(letters): 2})
            for rank, nearest in enumerate(witnesses[np.argsort(distances)[:_NEIGHBOURS]]):
                votes[evident[nearest]] += 2 if rank == 0 else 1
            possible = [max(possible, key=votes.__getitem__)]
        return _in_script(letters, possible[0])

    return [_LETTERS.sub(partial(settle, index), text) for index, text in enumerate(texts)]


def _mended(text: str) -> str:
    """Shapes that no language writes, and that a reader gives for ones that it does."""
    text = _BROKEN_YERU.sub("ы", text)
    return text.replace("l", "1") if _NUMBER_WITH_L.fullmatch(text) else text


def _likeliest_scripts(letters: str) -> list[str]:
    """Those that have the most of these shapes, Latin first."""
    counts = {script: sum(letter in shapes for letter in letters) for script, shapes in _SHAPES.items()}
    return [script for script, count in counts.items() if count == max(counts.values())]


def _main_letters(text: str) -> str:
    return max(_LETTERS.findall(text), key=len, default="")


def _evident_script(text: str) -> str | None:
    letters = _main_letters(text)
    possible = _likeliest_scripts(letters)
    return possible[0] if len(possible) == 1 and len(letters) > 1 else _KNOWN_WORDS.get(letters)


def _in_script(letters: str, script: str) -> str:
    # A lone μ is the prefix micro.
    if letters[0] == "μ" and len(letters) <= 3 and letters[1:] in ("m", "g", "s", "l", "L", "F", "A", "V", "M"):
        return f"µ{letters[1:]}"
    return letters.translate(_TABLES[script])
