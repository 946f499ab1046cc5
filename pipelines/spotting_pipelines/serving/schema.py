"""What the service takes and gives, as OpenAPI describes it."""

from typing import Any

import pydantic
from fastapi import HTTPException
from pydantic import BaseModel, Field

from spotting.options import DECLARATIONS, OptionValues

_LISTS = [option.name for option in DECLARATIONS if option.kind is list]
_OPTION_FIELDS: dict[str, Any] = {
    name: (list[str] | None, Field(None, description=f"{help} Repeat it, or part the words by spaces."))
    if kind is list
    else (kind | None, Field(None, description=help))
    for name, kind, help in DECLARATIONS
}
ReadOptions: Any = pydantic.create_model("ReadOptions", __config__={"extra": "forbid"}, **_OPTION_FIELDS)


class _Parameters(ReadOptions):
    page: int | None = Field(None, ge=1, description="The page of a PDF or TIFF, from 1. Needed if it has several.")


def parameters(fields: list[tuple[str, str]]) -> tuple[int | None, OptionValues]:
    """The page and the reading options, from a query's and a form's fields."""
    given: dict[str, Any] = dict(fields)
    for listed in _LISTS:
        given[listed] = [value for name, value in fields if name == listed] or None
    try:
        values = _Parameters.model_validate(given).model_dump()
    except pydantic.ValidationError as error:
        raise HTTPException(400, "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())) from error
    return values.pop("page"), values


class Box(BaseModel):
    """A rotated box, in pixels from the top-left of the picture as a viewer shows it."""

    cx: float
    cy: float
    w: float = Field(description="Along the reading direction.")
    h: float
    angle: float = Field(description="The reading direction in degrees, counter-clockwise on screen.")


class Region(BaseModel):
    """Text that was found but could not be read."""

    box: Box
    polygon: list[list[float]] = Field(description="From the text's own top-left, clockwise.")


class Word(Region):
    """A word that was read."""

    text: str
    score: float = Field(description="From 0 to 1; it rises with the chance that the text is right.")


class Row(BaseModel):
    """A row of the result table. A refusal has the same form, with its `error`."""

    path: None
    version: None
    width: int | None
    height: int | None
    words: list[Word] = Field(description="In reading order.")
    text: str = Field(description="The words joined into lines.")
    model: str
    error: str | None
    unread: list[Region] = Field(description="Text in another script, or too blurred or small.")


_FILE = {"type": "string", "format": "binary"}
_REASONS = {
    400: "Not an image that can be read, no such page, or a wrong option",
    401: "The API token is missing or wrong",
    403: "No API token is set, and the address is not loopback",
    408: "The body took too long",
    413: "The body is too large",
    503: "Too many requests are waiting; try again",
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Row, "description": description} for status, description in _REASONS.items()
}


def request(*only: str) -> dict[str, Any]:
    """The routes parse their own requests, so FastAPI cannot describe them. `only` picks among the parameters."""
    return {
        "parameters": [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema["anyOf"][0]}
            for name, schema in _Parameters.model_json_schema()["properties"].items()
            if not only or name in only
        ],
        "requestBody": {
            "required": True,
            "content": {
                "application/octet-stream": {"schema": _FILE},
                "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}}},
            },
        },
    }
