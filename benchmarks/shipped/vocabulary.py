"""Makes `spotting/text/vocabulary.npy`, the table of how common each word is.

    python benchmarks/shipped/vocabulary.py LANGDATA COCO_TEXT_WORDS

LANGDATA holds Tesseract's LANGUAGE.wordlist, commonest first.
"""

import re
import sys
import unicodedata
from collections import Counter
from itertools import pairwise
from pathlib import Path

from spotting.text import scripts, vocabulary

LANGUAGES = {
    60_000: "eng",
    25_000: "fra deu spa por ita pol ces tur vie rus ukr ell",
    8_000: "ron hun slk nld swe dan nor fin isl est lav lit hrv slv mlt cat sqi bul srp",
}  # by how many words are taken from each
PLAIN_FOREIGN = 8  # times rarer: a word without accents, in a list other than English
langdata, coco_text = map(Path, sys.argv[1:])
ranks: dict[str, float] = {}


def listed(language: str) -> list[str]:
    return unicodedata.normalize("NFC", (langdata / f"{language}.wordlist").read_text("utf-8")).split()


def add(key: str, rank: float) -> None:
    ranks[key] = min(rank, ranks.get(key, rank))


def add_words(words: list[str], most: int, is_english: bool) -> None:
    distinct = dict.fromkeys(word.lower() for word in words if word.isalpha())
    for rank, word in enumerate(list(distinct)[:most], 1):
        # Greek capitals have no accents.
        capitals = re.sub("(?<=[Α-Ω])\u0301", "", unicodedata.normalize("NFD", word.upper()))
        rarity = 1 if is_english or not word.isascii() else PLAIN_FOREIGN
        for form in (word, word.title(), unicodedata.normalize("NFC", capitals)):
            add(vocabulary.key_of(form), rank * rarity)


for most, languages in LANGUAGES.items():
    for language in languages.split():
        add_words(listed(language), most, language == "eng")
seen = (line.split("\t") for line in coco_text.read_text("utf-8").splitlines())
add_words([word for word, count in seen if int(count) > 1], max(LANGUAGES), True)

for language in ("chi_sim", "chi_tra", "jpn", "kor"):
    counts = Counter[str]()
    for rank, word in enumerate(listed(language), 20):
        for pair in map("".join, pairwise(word)):
            counts[pair] += (len(scripts.CJK.findall(pair)) == 2 and pair.isalpha()) / rank
    for rank, (pair, _) in enumerate((+counts).most_common(), 1):
        add(pair, rank)

vocabulary.save(ranks)
print(f"{len(ranks):,} entries")
