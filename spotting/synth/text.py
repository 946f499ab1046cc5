"""What the rendered words say."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files as package_files

import numpy as np

from spotting.errors import SpotError
from spotting.io import files
from spotting.synth import patterns
from spotting.synth.chance import pick
from spotting.text import scripts

type Case = Callable[[str], str]

_PRINTABLE = string.ascii_letters + string.digits + string.punctuation
_ASCII_ALPHABETS = (
    string.ascii_lowercase,
    string.ascii_uppercase,
    string.ascii_uppercase + string.digits * 2,
    string.ascii_letters + string.digits,
    _PRINTABLE,
)
_INVENTED_WORDS = 4000
_CSV_COUNT = re.compile(r"[^\d\t,;]+[,;] ?\d+$")
_UNREAD_LETTERS = ((0x5D0, 0x5EB), (0x628, 0x63B), (0x915, 0x939), (0xE01, 0xE2F))  # Hebrew, Arabic, Hindi, Thai
_NO_TONOS = str.maketrans("ΆΈΉΊΌΎΏ", "ΑΕΗΙΟΥΩ")


def capitals(word: str) -> str:
    """Greek in capitals has no accents."""
    return unicodedata.normalize("NFC", word.upper()).translate(_NO_TONOS)


def capitalised(word: str) -> str:
    return word[:1].upper() + small(word[1:])


def small(word: str) -> str:
    return word.replace("İ", "i").lower()


SIGN_CASES: tuple[Case, ...] = (*[capitals] * 4, *[capitalised] * 3, *[small] * 2, str)
PRINT_CASES: tuple[Case, ...] = (*[capitals] * 2, *[capitalised] * 2, *[small] * 2, *[str] * 4)


class Language:
    """One word list. A line of it holds words, or one word, a tab and its count."""

    def __init__(self, text: str) -> None:
        self.words, counts = [], []
        for number, line in enumerate(unicodedata.normalize("NFC", text).splitlines(), 1):
            word, _, count = line.partition("\t")
            for part in word.split():
                self.words.append(part)
                counts.append(_count(count, number))
        # Damped counts keep common words common without drowning the rest.
        self._odds = np.cumsum(np.array(counts, np.float64) ** 0.6)
        letters = Counter(filter(str.isalpha, "".join(self.words)))
        common = "".join(letter for letter, _ in letters.most_common())
        foreign = [letter for letter in common if not letter.isascii() and letters[letter] > letters.total() / 20_000]
        self._letters = common
        self.telling_letters = "".join(foreign[: len(foreign) // 2 + 1][:: len(foreign) // 12 + 1])
        """Some letters that a font must have to write it."""
        self.is_unspaced = len(scripts.UNSPACED.findall(common)) > len(common) / 2
        self.is_shaped = scripts.needs_shaping(common[:10])

    def word(self, rng: np.random.Generator) -> str:
        return self.words[self._odds.searchsorted(rng.random() * self._odds[-1])]

    def token(self, rng: np.random.Generator, case: Case = str) -> str:
        """A word, a number or a code. Random strings keep a model reading letters instead of guessing words."""
        kind = rng.random()
        if self.is_shaped:
            return self.word(rng) if kind < 0.95 else self.filled(rng, patterns.NUMBERS)
        if self.is_unspaced:
            return self._run(rng) if kind < 0.92 else self.filled(rng, patterns.NUMBERS)
        if kind < 0.17:
            return self.filled(rng, pick(rng, patterns.KINDS), case)
        if kind < 0.22:
            alphabet = self._letters if self.telling_letters else pick(rng, _ASCII_ALPHABETS)
            return case("".join(pick(rng, alphabet) for _ in range(int(rng.integers(2, 11)))))
        word = self.word(rng)
        if kind < 0.27:
            # The halves of two words make a plausible name.
            other = self.word(rng)
            return case(word[: int(rng.integers(1, 6))] + other[len(other) // 2 :])
        return pick(rng, patterns.DRESSINGS).format(case(word)) if kind < 0.37 else case(word)

    def filled(self, rng: np.random.Generator, options: Sequence[str], case: Case = str) -> str:
        """One of these patterns, with its digits, capitals and words drawn."""

        def fill(symbol: str) -> str:
            if symbol == "W":
                return case(self.word(rng))
            if symbol == "V":
                return pick(rng, patterns.ADDRESS_PARTS) if rng.random() < 0.4 else small(built_in().word(rng))
            return pick(rng, patterns.SYMBOLS.get(symbol, symbol))

        return "".join(map(fill, pick(rng, options)))

    def _run(self, rng: np.random.Generator) -> str:
        """Words with nothing between them but, now and then, punctuation, a number or a Latin word."""
        run = self.word(rng)
        while rng.random() < 0.83:
            if rng.random() < 0.25:
                run += self.filled(rng, patterns.WITHIN_RUNS, str)
            run += self.word(rng)
        return run + pick(rng, "：：。。，？") if rng.random() < 0.2 else run


def _count(text: str, line: int) -> float:
    with suppress(ValueError):
        if 0 <= (count := float(text.strip() or 1)) < np.inf:
            return count
    raise SpotError(f"line {line}: after the tab, {text[:20]!r} is not a count")


@cache
def built_in() -> Language:
    return Language((package_files(__package__) / "words.txt").read_text("utf-8"))


@cache
def invented() -> list[Language]:
    """Random words in each script that the shipped model reads or marks. They keep it from forgetting their letters."""
    rng, plain = np.random.default_rng(0), string.ascii_lowercase
    small_letters = {script: "".join(filter(str.islower, letters)) for script, letters in scripts.LETTERS.items()}
    alphabets = [small_letters["latin"] + plain * 8, small_letters["cyrillic"], small_letters["greek"]]
    unread = ["".join(map(chr, range(*codes))) for codes in _UNREAD_LETTERS]

    def language(letters: str, shortest: int, longest: int) -> Language:
        lengths = rng.integers(shortest, longest + 1, _INVENTED_WORDS).tolist()
        return Language(" ".join("".join(pick(rng, letters) for _ in range(length)) for length in lengths))

    return [
        *[language(letters, 2, 9) for letters in alphabets] * 3,
        *(language(letters, 1, 3) for letters in scripts.cjk_characters().values()),
        *(language(letters, 3, 7) for letters in unread),
    ]


class Vocabulary:
    """Word lists, each as likely as the next. A folder of lists counts as one.

    Without any, the words are English, and with `every_script` half of them are `invented`.
    """

    def __init__(self, locations: Sequence[str] = (), every_script: bool = False) -> None:
        loaded = {location: [_load(path) for path in _lists_at(location)] for location in set(locations)}
        self._groups = [loaded[location] for location in locations] or [[built_in()]]
        if every_script and not locations:
            self._groups.append(invented())

    def language(self, rng: np.random.Generator) -> Language:
        return pick(rng, pick(rng, self._groups))


def _lists_at(location: str) -> list[str]:
    return (files.exists(location) and [entry.path for entry in files.walk(location)]) or [location]


def _load(location: str) -> Language:
    try:
        text = files.read_bytes(location).decode("utf-8-sig")
        language = Language(text)
    except (OSError, UnicodeDecodeError) as error:
        raise SpotError(f"{location}: cannot be read as a UTF-8 word list ({error})") from error
    except SpotError as error:
        raise SpotError(f"{location}: {error}") from error
    if not language.words:
        raise SpotError(f"{location}: holds no words")
    lines = text.strip().splitlines()
    if len(counted := list(filter(_CSV_COUNT.match, lines))) > len(lines) / 2:
        raise SpotError(f"{location}: most lines are like {counted[0][:30]!r}; put a tab between a word and its count")
    return language
