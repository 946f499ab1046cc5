"""What the service takes and gives, as OpenAPI describes it."""

from typing import Any

import pydantic
from fastapi import HTTPException
from pydantic import BaseModel, Field

from spotting.options import OptionValues


class ReadOptions(BaseModel, extra="forbid"):
    min_score: float | None = Field(default=None, description="Drop words that score less, from 0 to 1.")
    size: int | None = Field(default=None, description="Search the image with its longer side this many pixels long.")
    characters: str | None = Field(default=None, description="Read only these characters.")
    lexicon: list[str] | None = Field(default=None, description="Read only these words: repeated, or parted by spaces.")
    lines: bool | None = Field(default=None, description="Join each line's words into one.")
    cropped: bool | None = Field(default=None, description="")


def option_values(fields: list[tuple[str, str]]) -> OptionValues:
    """From a query's and a form's fields."""
    lexicon = [value for name, value in fields if name == "lexicon"]
    try:
        return OptionValues(**ReadOptions.model_validate(dict(fields) | {"lexicon": lexicon or None}).model_dump())  # type: ignore[typeddict-item]
    except pydantic.ValidationError as error:
        raise HTTPException(400, "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())) from error


class Box(BaseModel):
    cx: float
    cy: float
    w: float = Field(description="Along the reading direction.")
    h: float
    angle: float = Field(description="The reading direction in degrees, counter-clockwise on screen.")


class Word(BaseModel):
    text: str
    score: float
    box: Box
    polygon: list[list[float]] = Field(description="From the word's own top-left, clockwise.")


class Row(BaseModel):
    """A row of the result table. A refusal has the same form, with its `error`."""

    path: None
    version: None
    width: int | None
    height: int | None
    words: list[Word]
    text: str
    model: str
    error: str | None


_FILE = {"type": "string", "format": "binary"}
_REFUSALS = {
    400: "Not an image that can be read, or a wrong option",
    401: "The API token is missing or wrong",
    413: "The body is too large",
    503: "Too many requests are waiting; try again",
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Row, "description": description}
    for status, description in ({200: "The words"} | _REFUSALS).items()
}
REQUEST = {
    "parameters": [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema["anyOf"][0]}
        for name, schema in ReadOptions.model_json_schema()["properties"].items()
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}}},
        },
    },
}
