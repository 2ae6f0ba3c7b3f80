"""Renders an inspection as one HTML file, with the explorer's heatmap code."""

import html
from importlib.resources import files
from string import Template

from .inspection import Inspection


def render(inspection: Inspection) -> str:
    page, static = files(__package__) / "page", files("highwaynet.service.http") / "static"
    scripts = (static / "elements.js", static / "colours.js", static / "heatmap.js", page / "report.js")
    lines = (line for script in scripts for line in script.read_text("utf-8").splitlines())
    return Template((page / "report.html").read_text("utf-8")).substitute(
        title=html.escape(f"{inspection.model}, version {inspection.version}"),
        style=(static / "style.css").read_text("utf-8"),
        script="\n".join(line for line in lines if not line.startswith("import ")),  # Joined, they are one module.
        inspection=inspection.model_dump_json().replace("<", "\\u003c"),  # So that a label cannot end the element.
    )
