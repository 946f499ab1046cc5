"""Arrangements of text. Each writes about `lines` lines, `length` capital heights long."""

from collections.abc import Callable

import numpy as np

from spotting.synth import ornaments, patterns
from spotting.synth.chance import log_uniform, pick
from spotting.synth.text import capitals
from spotting.synth.typeset import Token, Typesetter

type Layout = Callable[[Typesetter, int, float], None]


def paragraph(setter: Typesetter, lines: int, length: float) -> None:
    rng, unit = setter.rng, setter.unit
    leading = unit * log_uniform(rng, 0.1, 1.2 if setter.is_print else 0.9)
    alignment = pick(rng, (0.0, 0.0, 0.0, 0.5) if setter.is_print else (0.0, 0.5, 0.5, 1.0))
    top = 0.0
    for _ in range(lines):
        if rng.random() < 0.2:
            setter.change_case()
        line = setter.tokens(length * unit)
        ascent, descent = setter.extent(line)
        start = -alignment * setter.width(line)
        end = setter.write(line, start, top + ascent)
        if setter.is_print and rng.random() < 0.06:
            setter.rule(start, top + ascent + unit * rng.uniform(0.08, 0.25), end - start, unit * 0.07)
        top += ascent + descent + leading


def table(setter: Typesetter, lines: int, length: float) -> None:
    """Names and then columns of values, as on a receipt or an invoice, with or without rules."""
    rng, unit = setter.rng, setter.unit
    kinds = [pick(rng, patterns.VALUES) for _ in range(int(np.clip(length // 9, 1, rng.integers(1, 6))))]
    if rng.random() < 0.3:
        kinds = [patterns.DIGITS] * int(rng.integers(2, 6))
    name_length = unit * min(length / 2, rng.uniform(6, 16))
    rows = [[setter.tokens(name_length), *([_value(setter, kind)] for kind in kinds)] for _ in range(lines)]
    if lines > 2 and rng.random() < 0.5:
        rows[0] = [[setter.token(longest=5 * unit)] for _ in rows[0]]
    padding, pitch = unit * log_uniform(rng, 0.4, 2.5), unit * rng.uniform(1.6, 3)
    widths = [max(map(setter.width, column)) + 2 * padding for column in zip(*rows, strict=True)]
    edges = np.cumsum([0, *widths])
    alignments = [0, *(pick(rng, (0, 0.5, 1, 1)) for _ in kinds)]
    for number, row in enumerate(rows):
        for cell, left, width, alignment in zip(row, edges[:-1], widths, alignments, strict=True):
            slack = width - 2 * padding - setter.width(cell)
            setter.write(cell, left + padding + alignment * slack, (number + 0.5) * pitch + 0.45 * unit)
    thickness, ruling = unit * rng.uniform(0.04, 0.14), rng.random()
    for number in range(lines + 1) if ruling < 0.55 else ():
        setter.rule(0, number * pitch, edges[-1], thickness)
    for edge in edges if ruling < 0.4 else ():
        setter.rule(edge, 0, thickness, lines * pitch)
    if ruling > 0.8:
        setter.draw(ornaments.dashes(rng, edges[-1], unit), 0, lines * pitch)


def form(setter: Typesetter, lines: int, length: float) -> None:
    """Captions, each followed by a box to tick, dots, or a line that may be filled in."""
    rng, unit = setter.rng, setter.unit
    pitch = unit * rng.uniform(1.8, 3.5)
    for number in range(lines):
        x, baseline = 0.0, number * pitch
        while x < 0.7 * length * unit:
            caption = setter.tokens(unit * log_uniform(rng, 4, 16))
            if rng.random() < 0.6:
                caption[-1] = setter.token(caption[-1].text.rstrip(".,:：") + ":")
            x = setter.write(caption, x, baseline) + unit * rng.uniform(0.3, 1.2)
            kind, width = rng.random(), unit * rng.uniform(4, 16)
            if kind < 0.2:
                box = ornaments.tick_box(rng, unit * rng.uniform(0.9, 1.4))
                setter.draw(box, x, baseline + 0.1 * unit - len(box))
                width = len(box)
            elif kind < 0.3:
                setter.draw(ornaments.dashes(rng, width, unit), x, baseline - 0.1 * unit)
            else:
                answer = [_value(setter, pick(rng, patterns.VALUES))] if kind < 0.6 else setter.tokens(width)
                if kind < 0.9:
                    width = max(width, setter.write(answer, x + 0.4 * unit, baseline - rng.uniform(0, 0.3) * unit) - x)
                if rng.random() < 0.75:
                    setter.rule(x, baseline + 0.15 * unit, width, unit * 0.07)
            x += width + unit * rng.uniform(0.8, 3)


def menu(setter: Typesetter, lines: int, length: float) -> None:
    """Short items, each after an icon or a number."""
    rng, unit = setter.rng, setter.unit
    pitch, gap, is_numbered = unit * rng.uniform(1.9, 3.2), unit * rng.uniform(0.4, 1.3), rng.random() < 0.2
    size = unit * rng.uniform(0.8, 1.6)
    for number in range(lines):
        baseline = number * pitch
        if is_numbered:
            marker = setter.token(f"{number + 1}.")
            setter.write([marker], -gap - marker.width, baseline)
        else:
            setter.draw(ornaments.icon(rng, size), -gap - size, baseline - (unit + size) / 2)
        setter.write(setter.tokens(unit * min(length, log_uniform(rng, 4, 20))), 0, baseline)


def label(setter: Typesetter, lines: int, length: float) -> None:
    """A barcode or a QR code over its number."""
    rng, unit = setter.rng, setter.unit
    code = ornaments.barcode(rng, unit) if rng.random() < 0.55 else ornaments.matrix_code(rng, unit)
    setter.draw(code, 0, -unit * rng.uniform(1.2, 1.7) - len(code))
    setter.write([_value(setter, pick(rng, (patterns.NUMBERS, patterns.CODES)))], 0, 0)


def plate(setter: Typesetter, lines: int, length: float) -> None:
    """A number plate, with an emblem and a border."""
    rng, unit = setter.rng, setter.unit
    groups = pick(
        rng, (("AAA", "9999"), ("AA99", "AAA"), ("A", "AA", "999"), ("9AAA999",), ("AA-999-AA",), ("AAA9999",))
    )
    x = 0.0
    for group in groups:
        x = setter.write([_value(setter, (group,))], x, 0) + 0.3 * unit
        if rng.random() < 0.3:
            setter.draw(ornaments.icon(rng, 0.5 * unit), x, -0.75 * unit)
            x += 0.5 * unit
        x += 0.2 * unit
    left, top, edge = -0.8 * unit, -1.25 * unit, unit * rng.uniform(0.03, 0.08)
    setter.rule(left, top, unit * pick(rng, (0.05, 0.55)), 1.5 * unit)
    for box in ((left, top, x - left, edge), (left, 0.25 * unit, x - left, edge), (x, top, edge, 1.5 * unit)):
        setter.rule(*box)


def columns(setter: Typesetter, lines: int, length: float) -> None:
    """Upright characters from top to bottom: a stacked sign, or Chinese or Japanese columns."""
    rng, unit = setter.rng, setter.unit
    pitch = unit * (rng.uniform(1.35, 1.6) if setter.language.is_unspaced else rng.uniform(1.15, 1.8))
    spacing = unit * rng.uniform(1.9, 2.8)
    for number in range(lines if setter.language.is_unspaced else 1):
        text, count = "", int(np.clip(length * unit / pitch, 2, rng.integers(3, 16)))
        while len(text) < (count if setter.language.is_unspaced else 3):
            text += capitals(setter.language.word(rng))
        setter.write_column(setter.token(text[:count]), -number * spacing, pitch)


def lone(setter: Typesetter, lines: int, length: float) -> None:
    """One or two characters with nothing beside them."""
    setter.write([_value(setter, ("9", "9", "9", "A", "A", "99", "A9"))], 0, 0)


def address(setter: Typesetter, lines: int, length: float) -> None:
    setter.write([_value(setter, patterns.ADDRESSES)], 0, 0)


def _value(setter: Typesetter, options: tuple[str, ...]) -> Token:
    return setter.token(setter.language.filled(setter.rng, options))


ON_SIGNS: tuple[Layout, ...] = (
    *[paragraph] * 30,
    columns,
    columns,
    columns,
    lone,
    lone,
    lone,
    menu,
    table,
    plate,
    label,
    address,
)
IN_PRINT: tuple[Layout, ...] = (*[paragraph] * 11, *[table] * 5, *[form] * 5, menu, menu, label, address, lone, columns)
