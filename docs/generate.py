"""Writes the parts of the manual that come from the code: `make docs`.

Such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args, get_origin

import typer
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from highwaynet.bundle.outputs import outputs_of
from highwaynet.cli.app import app
from highwaynet.cli.flags import DEVICE_HELP
from highwaynet.core.defaults import DATA_KINDS
from highwaynet.service import create_app
from highwaynet.service.settings import MIB, Settings

DOCS = Path(__file__).parent
BUNDLE = DOCS.parent / "tests/fixtures/format-2/bundle"
PART = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.DOTALL)
PUBLIC_PACKAGES = ("model", "export", "bundle", "service", "inputs")
VERSION_IN_PATH = "/versions/{version}"
SHARED_FLAGS = {"--json": "Report as JSON.", "--device": DEVICE_HELP}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(map(table_line, lines))


def table_line(cells: Sequence[str]) -> str:
    escaped = [cell.replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |".replace("|  |", "| |")


def first_paragraph(text: str | None) -> str:
    assert text, "a description is missing"
    return text.split("\n\n")[0].replace("\n", " ")


def commands() -> str:
    """A group of flags that several commands take has one section, after theirs."""
    by_name = typer.main.get_command(app).commands
    groups = defaultdict(dict)
    for name, command in by_name.items():
        for heading, flags in flag_groups(command).items():
            groups[heading][name] = flags
    shared = [heading for heading, users in groups.items() if heading and len(users) > 1]

    sections = [command_section(name, command, shared) for name, command in by_name.items()]
    for heading in shared:
        users = ", ".join(f"`{name}`" for name in groups[heading])
        flags = next(iter(groups[heading].values()))
        sections.append(f"## {heading}\n\nFor {users}.\n\n{flag_table(flags)}")
    return "\n\n".join(sections)


def flag_groups(command: Any) -> dict[str | None, list[Any]]:
    groups = defaultdict(list)
    for parameter in command.params:
        if parameter.opts[0].startswith("--"):
            groups[parameter.rich_help_panel].append(parameter)
    return groups


def command_section(name: str, command: Any, shared_groups: Sequence[str]) -> str:
    usage = ["highway", name]
    own_flags = []
    for parameter in command.params:
        flag = parameter.opts[0]
        if not flag.startswith("--"):
            usage.append(parameter.metavar)
        elif SHARED_FLAGS.get(flag) == parameter.help:
            usage.append(f"[{flag}]")
        elif parameter.rich_help_panel not in shared_groups:
            own_flags.append(parameter)
    summary = first_paragraph(command.help)
    return f"## {name}\n\n`{' '.join(usage)}`\n\n{summary}\n\n{flag_table(own_flags)}"


def flag_table(flags: Iterable[Any]) -> str:
    rows = []
    for flag in flags:
        meaning = flag.help.replace(DATA_KINDS, "[DATA](data.md)")
        rows.append([f"`{flag_usage(flag)}`", flag_default(flag), meaning])
    return table(["Flag", "Default", "Meaning"], rows)


def flag_usage(flag: Any) -> str:
    name = flag.opts[0]
    annotation = flag.type_descriptor.annotation
    if flag.metavar:
        return f"{name} {flag.metavar}"
    if get_origin(annotation) is Literal:
        return f"{name} {'|'.join(get_args(annotation))}"
    return name


def flag_default(flag: Any) -> str:
    if flag.required:
        return "required"
    if isinstance(flag.show_default, str):
        return flag.show_default
    if flag.default is False or flag.default in (None, ()):
        return ""
    return str(flag.default)


def settings() -> str:
    rows = []
    for name, field in Settings.model_fields.items():
        default = setting_default(name, field.default)
        rows.append([f"`HIGHWAY_{name.upper()}`", default, first_paragraph(field.description)])
    return table(["Variable", "Default", "Meaning"], rows)


def setting_default(name: str, value: Any) -> str:
    if value in (None, (), ""):
        return ""
    if name.endswith("_bytes"):
        return f"{value // MIB} MiB"
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower()


def python() -> str:
    rows = []
    for package in PUBLIC_PACKAGES:
        module = importlib.import_module(f"highwaynet.{package}")
        for name in module.__all__:
            summary = first_paragraph(getattr(module, name).__doc__)
            rows.append([f"`highwaynet.{package}.{name}{call_of(getattr(module, name))}`", summary])
    return table(["Name", "Meaning"], rows)


def call_of(member: Any) -> str:
    """Returns a function's required parameters, in brackets."""
    if inspect.isclass(member):
        return ""
    shown = []
    for parameter in inspect.signature(member).parameters.values():
        if parameter.default is not parameter.empty:
            continue
        if parameter.kind is parameter.KEYWORD_ONLY:
            shown.append(f"{parameter.name}=...")
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            shown.append(parameter.name)
    return f"({', '.join(shown)})"


def outputs() -> str:
    rows = [[f"`{output.name}`", output.description] for output in outputs_of("v1")]
    return table(["Field", "Meaning"], rows)


def routes() -> str:
    """A route that names a version shares its line with the one that does not."""
    paths = create_app(BUNDLE, device="cpu").openapi()["paths"]
    with_version = {path.replace(VERSION_IN_PATH, ""): path for path in sorted(paths, key=len)}
    rows = []
    for path, operations in paths.items():
        if VERSION_IN_PATH in path:
            continue
        [(method, operation)] = operations.items()
        shown = with_version[path].replace(VERSION_IN_PATH, "[/versions/VERSION]")
        shown = shown.replace("{name}", "NAME")
        rows.append([f"`{method.upper()} {shown}`", route_meaning(operation)])
    return table(["Route", "Meaning"], rows)


def route_meaning(operation: dict[str, Any]) -> str:
    if operation["tags"] == ["Predict"]:  # These share one description.
        return operation["summary"] + "."
    return first_paragraph(operation.get("description"))


def metrics() -> str:
    rows = []
    for family in scraped_families():
        name = family.name
        if family.type == "counter":
            name += "_total"
        labels = ", ".join(label for label in family.samples[0].labels if label != "le")
        rows.append([f"`{name}`", family.type, labels, family.documentation])
    return table(["Metric", "Type", "Labels", "Meaning"], rows)


def scraped_families() -> Iterator[Any]:
    with TemporaryDirectory() as folder:
        served = create_app(BUNDLE, device="cpu", prediction_log=Path(folder, "log"))
        with TestClient(served) as client:
            return text_string_to_metric_families(client.get("/metrics").text)


WRITERS: dict[str, Callable[[], str]] = {
    writer.__name__: writer for writer in (commands, settings, python, outputs, routes, metrics)
}


def with_current_parts(page: str) -> str:
    def current(part: re.Match[str]) -> str:
        return f"<!-- generated: {part[1]} -->\n{WRITERS[part[1]]()}\n<!-- end -->"

    return PART.sub(current, page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(with_current_parts(path.read_text()))
