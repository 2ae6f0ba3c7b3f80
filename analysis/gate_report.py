"""Renders an inspection as one HTML file, with the explorer's heatmap code."""

import html
import json
import re
from base64 import b64encode
from importlib.resources import files
from string import Template

from .findings import Inspection

PAGE = files(__package__) / "page"
STATIC = files("highwaynet.service.http") / "static"
STYLES = ("style.css", "report.css", "tables.css", "charts.css")
IMPORT = re.compile(r'from "\./([\w-]+\.js)"')


def render(inspection: Inspection) -> str:
    # Only `data` has a folder, and a report gets passed on.
    as_json = inspection.model_dump_json(exclude={"data"})
    return Template(_read("report.html")).substitute(
        title=html.escape(f"{inspection.model}, version {inspection.version}"),
        style="".join(map(_read, STYLES)),
        modules=json.dumps({"imports": _modules("report.js")}),
        # Escaped, so that a label cannot end the script element.
        inspection=as_json.replace("<", "\\u003c"),
    )


def _read(name: str) -> str:
    """Returns one of the report's files, or else the explorer's."""
    folder = PAGE if (PAGE / name).is_file() else STATIC
    return (folder / name).read_text("utf-8")


def _modules(name: str) -> dict[str, str]:
    """Returns a script and all that it imports as data URLs, by name, for an import map."""
    source = _read(name)
    # A data URL has no relative paths.
    with_bare_imports = IMPORT.sub(r'from "\1"', source)
    encoded = b64encode(with_bare_imports.encode()).decode()
    modules = {name: f"data:text/javascript;base64,{encoded}"}
    for imported in IMPORT.findall(source):
        modules |= _modules(imported)
    return modules
