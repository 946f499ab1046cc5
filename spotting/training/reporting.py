"""How the training loop tells of its progress."""

from typing import Protocol

from PIL import Image


class Reporter(Protocol):
    def progress(self, step: int, share: float, metrics: dict[str, float]) -> None:
        """Every few seconds: the share of the budget spent, and mean losses and speeds since the last call."""

    def validated(self, step: int, scores: dict[str, float], picture: Image.Image) -> None:
        """Validation scores, and some images with their words drawn."""
