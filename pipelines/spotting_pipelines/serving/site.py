"""The web page and the API's reference. They load nothing from elsewhere."""

from pathlib import Path
from typing import Any

import jinja2
from fastapi import FastAPI, Response

_FOLDER = Path(__file__).with_name("page")
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/viewer.js": ("viewer.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def add_site(api: FastAPI) -> None:
    """Call it last: the reference describes the routes that `api` has by then."""
    pages = {route: ((_FOLDER / name).read_text("utf-8"), kind) for route, (name, kind) in _FILES.items()}
    pages["/docs"] = _reference(api.openapi()), "text/html"
    for route, (content, kind) in pages.items():
        api.add_route(route, Response(content, 200, _HEADERS, kind), ["GET"], include_in_schema=False)  # type: ignore[arg-type]


def _reference(openapi: dict[str, Any]) -> str:
    template = jinja2.Template((_FOLDER / "docs.html").read_text("utf-8"), autoescape=True)
    return template.render(api=openapi, type_name=_type_name)


def _type_name(schema: dict[str, Any]) -> str:
    match schema:
        case {"$ref": reference}:
            return str(reference).rpartition("/")[2]
        case {"anyOf": choices}:
            return " or ".join(map(_type_name, choices))
        case {"items": items}:
            return f"list of {_type_name(items)}"
    return str(schema.get("type", ""))
