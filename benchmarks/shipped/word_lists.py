"""Makes the word lists that the shipped glass-fast learns from, one folder for each group of languages.

python benchmarks/shipped/word_lists.py LANGDATA OUT

LANGDATA holds Tesseract's LANGUAGE.wordlist (commonest first) and LANGUAGE.training_text. Where a language has no
such list, LANGUAGE.unranked stands in for it.
"""

import random
import sys
import unicodedata
from collections import Counter
from pathlib import Path

from spotting.text import scripts

GROUPS = {
    "english": "eng",
    "western": "fra deu spa por ita",
    "central": "pol ces tur ron hun slk",
    "other-latin": "nld swe dan nor fin isl est lav lit hrv slv mlt cat sqi",
    "vietnamese": "vie",
    "cyrillic": "rus ukr",
    "balkan": "bul srp",
    "greek": "ell",
    "simplified": "chi_sim",
    "traditional": "chi_tra",
    "japanese": "jpn",
    "korean": "kor",
    "unread": "ara heb hin tha",
    "other-unread": "ben tam tel amh kat",
}
MOST_WORDS = 40_000
langdata, out = map(Path, sys.argv[1:])


def words_of(name: str) -> list[str]:
    path = langdata / name
    return unicodedata.normalize("NFC", path.read_text("utf-8")).split() if path.exists() else []


def is_native(word: str, group: str) -> bool:
    if group.endswith("unread"):
        return all(unicodedata.category(letter) in ("Lo", "Mn", "Mc", "Ll") and letter > "\u058f" for letter in word)
    if group in scripts.cjk_characters():
        return all(scripts.CJK.match(letter) and letter in CJK_CLASSES and letter.isalpha() for letter in word)
    if group == "english":
        return word.isascii() and word.isalpha()
    script = {"cyrillic": "cyrillic", "balkan": "cyrillic", "greek": "greek"}.get(group, "latin")
    return all(letter in scripts.LETTERS[script] for letter in word)


def write(path: Path, counts: dict[str, float]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{word}\t{round(count)}\n" for word, count in counts.items()), "utf-8")


CJK_CLASSES = set(scripts.cjk_charset())
for group, languages in GROUPS.items():
    for language in languages.split():
        ranked = [word for word in words_of(f"{language}.wordlist") if is_native(word, group)]
        counts = Counter({word: 1e7 / rank**1.2 for rank, word in enumerate(ranked[:MOST_WORDS], 20)})
        if not ranked:
            unranked = [word for word in words_of(f"{language}.unranked") if is_native(word, group)]
            sample = random.Random(0).sample(unranked, min(len(unranked), MOST_WORDS))
            counts.update({word: 1e4 / max(len(word), 4) ** 3 + 1 for word in sample})
            counts.update(
                {word: 3e4 / len(word) ** 2 for word in words_of(f"{language}.training_text") if is_native(word, group)}
            )
        if group in ("western", "central", "other-latin"):
            # English teaches the plain letters.
            counts = Counter({word: count * (1 if word.isascii() else 6) for word, count in counts.items()})
        write(out / group / f"{language}.tsv", counts)

# Every character, however rare. GB 2312's second level is rarer still.
rare = set(scripts.cjk_characters()["simplified"][3755:])
for group, characters in scripts.cjk_characters().items():
    counts = {character: 1 if character in rare and group == "simplified" else 6 for character in characters}
    if group == "korean":
        draw = random.Random(0)
        counts = {"".join(draw.choices(characters, k=draw.randint(2, 4))): 1 for _ in range(MOST_WORDS)}
    write(out / "characters" / f"{group}.tsv", counts)
