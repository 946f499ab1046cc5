"""One HTML file with the figures, their plots, and the worst images drawn."""

import base64
import io
from importlib.resources import files as package_files
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from spotting.evaluation.metrics import Verdict
from spotting.evaluation.summary import Judged
from spotting.io import drawing, images

COLOURS = {"right": "#00c853", "misread": "#ffab00", "missed": "#2979ff", "false": "#ff1744"}


def render(figures: dict[str, Any], worst: list[tuple[Judged, np.ndarray]]) -> str:
    template = jinja2.Template((package_files(__package__) / "report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        figures=figures,
        colours=COLOURS,
        plots={name: _plot(figures[name]) for name in ("by_size", "by_angle") if figures[name]},
        worst=[(judged, _picture(image, judged.verdicts)) for judged, image in worst],
    )


def _plot(rows: list[dict[str, Any]]) -> str:
    figure = Figure(figsize=(6.4, 3), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    for shift, task in ((-0.2, "detection"), (0.2, "end_to_end")):
        axes.bar(places + shift, [row[task] for row in rows], 0.4, label=task.replace("_", " "))
    axes.set_xticks(places, [f"{row['group']}\n{row['truths']}" for row in rows], fontsize=8)
    axes.set(ylim=(0, 100), ylabel="H-mean", xlabel="Group, and its true words")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=90)
    return _data_url("png", buffer.getvalue())


def _picture(image: np.ndarray, verdicts: list[Verdict]) -> str:
    marks = [drawing.Mark(one.polygon, one.reading or one.truth or "", COLOURS[one.outcome]) for one in verdicts]
    return _data_url("jpeg", images.encode(np.asarray(drawing.draw_marks(image, marks, 960)), quality=80))


def _data_url(format: str, content: bytes) -> str:
    return f"data:image/{format};base64,{base64.b64encode(content).decode()}"
