"""An inspection as one HTML file, drawn by the explorer's own heatmap."""

import html
from importlib.resources import files
from string import Template

from .inspection import Inspection


def render(inspection: Inspection) -> str:
    own, shared = files(__package__) / "page", files("highwaynet.service.http") / "static"
    scripts = (shared / "elements.js", shared / "colours.js", shared / "heatmap.js", own / "report.js")
    lines = (line for script in scripts for line in script.read_text("utf-8").splitlines())
    return Template((own / "report.html").read_text("utf-8")).substitute(
        title=html.escape(f"{inspection.model}, version {inspection.version}"),
        style=(shared / "style.css").read_text("utf-8"),
        script="\n".join(line for line in lines if not line.startswith("import ")),  # Joined, they are one module.
        inspection=inspection.model_dump_json().replace("<", "\\u003c"),  # So that a label cannot end the element.
    )
