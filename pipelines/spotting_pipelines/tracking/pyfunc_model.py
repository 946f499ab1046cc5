"""A Spotter as an MLflow model. MLflow stores this file itself, so that nothing is pickled."""

import base64
from importlib.util import find_spec
from typing import Any

import mlflow
import pandas as pd

from spotting import Spotter


class SpotterModel(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined]
    def load_context(self, context: Any) -> None:
        # The requirements of a model with graphs leave PyTorch out, even on a host with a GPU.
        self._spotter = Spotter.load(context.artifacts["model"], device="auto" if find_spec("torch") else "cpu")

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """From an `image` column of file contents to result rows. Text is base64, never a path."""
        contents = [base64.b64decode(cell) if isinstance(cell, str) else bytes(cell) for cell in model_input["image"]]
        rows = [result.to_row() for result in self._spotter.read_many(contents)]
        columns = ["width", "height", "words", "text", "model", "error", "unread"]
        return pd.DataFrame(rows, columns=columns, dtype=object)


mlflow.models.set_model(SpotterModel())
