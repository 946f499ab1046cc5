"""Draws pages and signs in Chromium, with their text, to measure each language on pictures not from the renderer.

python benchmarks/shipped/browser_pages.py FONTSOURCE OUT SEED PICTURES

Needs `pip install wordfreq jieba`, and FONTSOURCE, the `node_modules/@fontsource` folder that holds FONTS. The shipped
models learned from neither. OUT gets a folder for each language, with `images/` and `truth.json`.
"""

import json
import random
import shutil
import sys
import unicodedata
from pathlib import Path

import wordfreq
from playwright.sync_api import sync_playwright

FONTS = ("literata", "commissioner", "piazzolla", "geologica")
LANGUAGES = "en fr de es pt pl cs tr it vi ru uk el zh zh-Hant ja ko ar he hi th"
SCRIPTS = {
    "ru": "CYRILLIC",
    "uk": "CYRILLIC",
    "el": "GREEK",
    "ko": "HANGUL",
    "ar": "ARABIC",
    "he": "HEBREW",
    "hi": "DEVANAGARI",
}
UNSPACED = ("zh", "zh-Hant", "ja")
SYSTEM_FONTS = {"zh": "CJK SC", "zh-Hant": "CJK TC", "ja": "CJK JP", "ko": "CJK KR"}
COLOURS = (
    ("#fff", "#111"),
    ("#fff", "#444"),
    ("#f6f1e4", "#321"),
    ("#1d2127", "#ddd"),
    ("#0b4f9e", "#fff"),
    ("#fd4", "#000"),
)

fontsource, out = (Path(name).absolute() for name in sys.argv[1:3])
seed, pictures = map(int, sys.argv[3:])


def common_words(language: str) -> list[str]:
    if language == "th":
        return [
            "".join(random.choices("กขคงจชดตทนบปพมยรลวสหอ", k=2)) + random.choice(["า", "ี", "ู", "้า", "ิน", "ัง"])
            for _ in range(999)
        ]
    words = wordfreq.top_n_list(language.removesuffix("-Hant"), 6000)
    if language == "zh-Hant":
        from wordfreq.chinese import SIMPLIFIED_MAP

        def is_common(character: str) -> bool:
            return b"\xa4" <= character.encode("big5", "ignore") < b"\xc7"

        traditional = {
            ord(simple): code
            for code, simple in SIMPLIFIED_MAP.items()
            if is_common(chr(code)) and not is_common(simple)
        }
        words = [word.translate(traditional) for word in words]
    scripts = ("CJK", "HIRAGANA", "KATAKANA") if language in UNSPACED else SCRIPTS.get(language, "LATIN")
    # wordfreq folds case, and the final sigma with it.
    words = [word[:-1] + "ς" if word.endswith("σ") else word for word in words]
    return [word for word in words if all(unicodedata.name(letter, "").startswith(scripts) for letter in word)]


def sentence(words: list[str], language: str, length: int) -> str:
    chosen = [words[int(len(words) * random.random() ** 2.5)] for _ in range(length)]
    if length > 6 and language not in ("ar", "he", "hi", "th"):
        chosen[random.randrange(1, length)] = random.choice(
            [str(random.randint(1, 2030)), f"{random.uniform(1, 99):.2f}"]
        )
    text = ("" if language in UNSPACED else " ").join(chosen)
    return text[0].upper() + text[1:]


def page(words: list[str], language: str, is_sign: bool) -> tuple[str, str]:
    """HTML, and its text."""
    ground, ink = random.choice(COLOURS)
    font = random.choice(FONTS)
    family = f"Noto {random.choice(['Sans', 'Serif'])} {SYSTEM_FONTS[language]}" if language in SYSTEM_FONTS else font
    stop = "。" if language in UNSPACED else ". "
    heading = sentence(words, language, random.randint(2, 4))
    body = "".join(sentence(words, language, random.randint(7, 13)) + stop for _ in range(6))
    style = f"font: {random.randint(14, 22)}px/1.5 '{family}'; padding: 24px"
    if is_sign:
        body = sentence(words, language, 3)
        heading = heading.upper() if language not in ("el", "tr") else heading
        style = f"font: {random.randint(28, 44)}px/1.4 '{family}'; padding: 60px; text-align: center"
        style += f"; rotate: {random.uniform(-7, 7)}deg"
    links = "".join(
        f'<link rel="stylesheet" href="{(fontsource / font / sheet).as_uri()}">' for sheet in ("400.css", "700.css")
    )
    html = f"""<meta charset="utf-8">{links}
        <body lang="{language}" style="background: {ground}; color: {ink}; margin: 0">
        <div dir="auto" style="{style}"><h2>{heading}</h2><p>{body}</p></div>"""
    return html, f"{heading}\n{body}"


with sync_playwright() as playwright:
    tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
        viewport={"width": 860, "height": 420}
    )
    for language in LANGUAGES.split():
        random.seed(f"{seed} {language}")
        words, truth, folder = common_words(language), {}, out / language
        (folder / "images").mkdir(parents=True, exist_ok=True)
        for number in range(pictures):
            html, truth[f"{number}.png"] = page(words, language, is_sign=number % 2 == 1)
            (source := folder / "page.html").write_text(html, "utf-8")
            tab.goto(source.as_uri())
            tab.evaluate("document.fonts.ready")
            tab.screenshot(path=folder / "images" / f"{number}.png", full_page=True)
        (folder / "truth.json").write_text(json.dumps(truth, ensure_ascii=False), "utf-8")
