"""A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""

import re

# Apostrophes before it are guarded too, so that the guard can be taken off again.
FORMULA_START = r"^('*\s*[=+\-@＝＋－＠]|'*[\t\r])"


def unguarded(cell: str) -> str:
    """The text of a cell that `spot convert` wrote."""
    return cell[1:] if cell.startswith("'") and re.match(FORMULA_START, cell) else cell
