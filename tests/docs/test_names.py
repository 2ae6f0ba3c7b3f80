"""What the pages name, in prose and in commands that no test runs, is what the product has."""

import re
import tomllib

import pytest
import typer
import yaml

from docs.generate import with_current_parts
from highwaynet.bundle.outputs import outputs_of
from highwaynet.cli.app import app
from highwaynet.inputs.readers.downloads import CACHE, MIRROR
from highwaynet.service.settings import Settings
from tests.support.manual import PAGES, README, blocks, code_spans, commands, name_of
from tests.support.tools import ROOT

COMMANDS = typer.main.get_command(app).commands
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
TARGETS = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
STAGES = re.findall(r" AS (\w+)", (ROOT / "Dockerfile").read_text())
OTHER_VARIABLES = {CACHE, MIRROR, "HIGHWAY_CPU_KERNEL"}
OTHER_FLAGS = {"--constraint", "--http"}
"""Those of pip and uvicorn."""
OTHER_PROGRAMS = ("aws", "curl", "docker", "export", "kubectl", "python", "serve")


def flags_of(command):
    return {flag for parameter in command.params for flag in parameter.opts} | {"--help"}


def flags_in(words):
    return {word for word in words if word.startswith("--")}


def check_command(words):
    match words:
        case ["taskset", "-c", _, *rest]:
            check_command(rest)
        case ["highway", "COMMAND", "--help"]:
            pass
        case ["highway", name, *arguments]:
            assert flags_in(arguments) <= flags_of(COMMANDS[name])
        case ["python", "-m", module, *arguments]:
            source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
            assert [flag for flag in flags_in(arguments) if f'"{flag}"' not in source] == []
        case ["make", target]:
            assert target in TARGETS
        case ["pip", "install", requirement]:
            assert set(re.findall(r"\w+", requirement)) <= set(EXTRAS)
        case ["docker", "build", *_, "--target", stage, _]:
            assert stage in STAGES
        case [program, *arguments]:
            assert program in OTHER_PROGRAMS
            for path in re.findall(r"\bdeploy/\S+", " ".join(arguments)):
                assert (ROOT / path).exists()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_command_has_real_flags_and_files(page):
    scripts = [block.text for block in blocks(page) if block.kind in ("sh", "sh norun")]
    starts = ("highway ", "make ", "python -m ", "taskset -c ")
    scripts += [span for span in code_spans(page) if span.startswith(starts)]
    for script in scripts:
        for command in commands(script):
            check_command(command.words)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_flag_and_variable_exists(page):
    flags = OTHER_FLAGS.union(*map(flags_of, COMMANDS.values()))
    if page.parent.name == "benchmarks":
        sources = "".join(path.read_text() for path in page.parent.glob("*.py"))
        flags.update(re.findall(r'"(--[\w-]+)"', sources))
    named = [span.split()[0] for span in code_spans(page) if span.startswith("--")]
    assert set(named) - flags == set()

    variables = OTHER_VARIABLES | {f"HIGHWAY_{name.upper()}" for name in Settings.model_fields}
    assert set(re.findall(r"HIGHWAY_\w+", page.read_text())) - variables == set()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_generated_parts_are_current(page):
    text = page.read_text()
    assert text == with_current_parts(text), "run `make docs`"


def first_column(page, title):
    """Returns the code in the first cells of the table whose first column has that title."""
    [table] = re.findall(rf"^\| {title} \|.*\n((?:\|.*\n)+)", (ROOT / page).read_text(), re.M)
    cells = [line.split("|")[1] for line in table.splitlines()]
    return set(re.findall(r"`(\w+)`", "".join(cells)))


def test_every_alert_is_listed():
    [group] = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    assert first_column("docs/monitoring.md", "Alert") == {rule["alert"] for rule in group["rules"]}


def test_every_output_tensor_is_listed():
    assert first_column("docs/http.md", "Output") == {each.name for each in outputs_of("v2")}


def test_the_readmes_figures_are_the_benchmarks_own():
    [figures] = re.findall(r"^## Figures$(.*?)^## ", README.read_text(), re.M | re.S)
    measured = (ROOT / "benchmarks/README.md").read_text()
    ratios = re.findall(r"\d+\.\d+", figures)
    assert ratios
    assert [ratio for ratio in ratios if f"{ratio}\N{MULTIPLICATION SIGN}" not in measured] == []
