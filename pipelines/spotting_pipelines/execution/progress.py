"""How a job tells its caller how far it has got."""

from collections.abc import Callable

type Progress = Callable[[int, int], None]
"""Called with the images done and the images in all."""


def no_progress(done: int, total: int) -> None:
    pass
