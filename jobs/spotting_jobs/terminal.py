"""Results go to standard output; progress and notes go to standard error."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_LOG_SECONDS = 15
# Control characters, Unicode's line breaks, and the marks that reorder the rest of a line.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """A file's name, a label or read text as one line that a terminal shows and does not obey."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def note(message: str) -> None:
    print(escaped(message), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    line = json.dumps(value, ensure_ascii=False)
    print(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line), flush=True)


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    columns = list({name: None for row in rows for name in row})
    table = Table(*(name.replace("_", " ") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escaped(str(row.get(name, "")))) for name in columns))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Gives a function of the share done and a detail. In a log, such as a Ray job's, it prints a line now and then."""
    if not sys.stderr.isatty():
        logged = time.monotonic()

        def log(share: float, detail: str) -> None:
            nonlocal logged
            if time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                note(f"{title}: {share:.0%}, {detail}")

        yield log
        return
    from rich import progress
    from rich.console import Console

    columns = (title, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, "{task.description}", console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda share, detail: bar.update(task, completed=share, description=detail)


@contextmanager
def image_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    with progress_bar(title) as show:
        first: list[float] = []

        def report(done: int, total: int) -> None:
            """The rate is counted from the first images done, which leaves out start-up."""
            detail, now = f"{done:,} of {total:,} images", time.monotonic()
            if done and not first:
                first.extend((now, done))
            elif first and done > first[1]:
                rate = (done - first[1]) / max(now - first[0], 1e-3)
                detail += f", {rate:,.1f} a second, {duration((total - done) / rate)} left"
            show(done / max(total, 1), detail)

        yield report


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
