"""How much of a run's budget is spent. Minutes are wall time, so all that is not a step shortens training."""

import time

from spotting.training.recipe import Recipe
from spotting.training.state import TrainingState

_VALIDATION_SHARE = 0.25  # of a budget in minutes, at most, unless one validation takes more


class Budget:
    """`opened_at` is when the command began. `validation_seconds` is how long one is expected to take."""

    def __init__(self, recipe: Recipe, state: TrainingState, opened_at: float, validation_seconds: float) -> None:
        self._recipe, self._state = recipe, state
        # After a worker's failure, the checkpoint has counted part of this command's time already.
        self._origin = max(opened_at, state.saved_at) - state.wall_seconds
        self._validations = recipe.validations
        if recipe.minutes and validation_seconds:
            affordable = int(_VALIDATION_SHARE * 60 * recipe.minutes / validation_seconds) - 1  # one is the start's
            self._validations = max(1, min(recipe.validations, affordable))
        self.validation_seconds, self.closing_seconds = validation_seconds, 0.0
        self._progress = 0.0

    @property
    def wall_seconds(self) -> float:
        return time.time() - self._origin

    def progress(self) -> float:
        """From 0 to 1, and never less than it was."""
        to_come = self._validations - int(self._progress * self._validations)
        foreseen = to_come * self.validation_seconds + self.closing_seconds
        set_aside = self.wall_seconds - self._state.seconds + foreseen
        self._progress = max(self._progress, self._recipe.progress(self._state.step, self._state.seconds, set_aside))
        return self._progress

    def is_validation_due(self, earlier: float, progress: float) -> bool:
        return progress < 1 and int(progress * self._validations) > int(earlier * self._validations)
