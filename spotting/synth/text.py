"""What the rendered words say."""

import string
from collections.abc import Sequence
from importlib.resources import files as package_files

import numpy as np

from spotting.errors import SpotError
from spotting.io import files
from spotting.synth.chance import pick

_PRINTABLE = string.ascii_letters + string.digits + string.punctuation
_ALPHABETS = (
    string.ascii_lowercase,
    string.ascii_uppercase,
    string.ascii_uppercase + string.digits * 2,
    string.ascii_letters + string.digits,
    _PRINTABLE,
)
# 9 stands for any digit, A for any capital and W for any word.
_PATTERNS = (
    *(
        "9",
        "99",
        "999",
        "9999",
        "99999",
        "9",
        "99",
        "A",
        "A",
        "AA",
        "AAA",
        "A9",
        "A99",
        "9A",
        "99999999",
        "1999",
        "2019",
    ),
    *("$9", "$99", "$9.99", "$99.99", "$999", "9.99", "99.99", "9.9", "9,999", "99,99", "90%", "99%", "-90%", "9.9%"),
    *("9:99", "99:99", "9am", "99pm", "99/99/9999", "99.99.99", "9999-99-99", "9-9", "99/9", "9th", "1st", "2nd"),
    *("999-9999", "(999)", "+99", "999-999-9999", "#99", "#99-99", "No.9", "999g", "99kg", "999ml", "9km", "9x9"),
    *("AA99", "AAA-999", "9AA999", "A-99", "A&A", "A.A.", "&", "&", "W.com", "www.W.com", "W@W.org", "@W", "#W"),
    *("https://W.net/W", "W-W", "W-W", "W/W", "W's", "W's", "W_W", "W&W", "W+", "W9", "W=9", "WW", "WW"),
)
_DRESSINGS = (
    *("{}.", "{},") * 5,
    *("{}:", "{}!") * 2,
    "{}?",
    "{};",
    "({})",
    '"{}"',
    "({}",
    "{})",
    "'{}'",
    "[{}]",
    "{}*",
)


class Vocabulary:
    """Word lists, each as likely as the next. A line holds words, or one word, a tab and its count."""

    def __init__(self, locations: Sequence[str] = ()) -> None:
        built_in = (package_files(__package__) / "words.txt").read_text("utf-8")
        self._lists = [_load(location) for location in locations] or [_weigh(built_in)]

    def word(self, rng: np.random.Generator) -> str:
        words, odds = pick(rng, self._lists)
        return words[odds.searchsorted(rng.random() * odds[-1])]

    def token(self, rng: np.random.Generator) -> str:
        """A word, a number or a code. Random strings keep a model reading letters instead of guessing words."""
        kind = rng.random()
        if kind < 0.13:
            return "".join(self._fill(symbol, rng) for symbol in pick(rng, _PATTERNS))
        if kind < 0.20:
            alphabet = pick(rng, _ALPHABETS)
            return "".join(pick(rng, alphabet) for _ in range(int(rng.integers(2, 11))))
        word = self.word(rng)
        if kind < 0.27:
            # The halves of two words make a plausible name.
            other = self.word(rng)
            return word[: int(rng.integers(1, 6))] + other[len(other) // 2 :]
        return pick(rng, _DRESSINGS).format(word) if kind < 0.36 else word

    def _fill(self, symbol: str, rng: np.random.Generator) -> str:
        if symbol == "W":
            return self.word(rng)
        return pick(rng, {"9": string.digits, "A": string.ascii_uppercase}.get(symbol, symbol))


def _load(location: str) -> tuple[list[str], np.ndarray]:
    try:
        words, odds = _weigh(files.read_bytes(location).decode("utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise SpotError(f"{location}: cannot be read as a UTF-8 word list ({error})") from error
    if not words:
        raise SpotError(f"{location}: holds no words")
    return words, odds


def _weigh(text: str) -> tuple[list[str], np.ndarray]:
    words, counts = [], []
    for line in text.splitlines():
        word, _, count = line.partition("\t")
        for part in word.split():
            words.append(part)
            counts.append(int(count) if count.strip().isdecimal() else 1)
    # Damped counts keep common words common without drowning the rest.
    return words, np.cumsum(np.array(counts, np.float64) ** 0.6)
