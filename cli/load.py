"""`highway load`."""

import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ..core.defaults import DATA_KINDS
from ..core.errors import counted
from ..inputs.read_options import ReadOptions
from ..loadtest.options import LoadOptions, RequestOptions
from .flags import Json, with_flags
from .terminal import print_status

if TYPE_CHECKING:
    from ..loadtest.report import Report

Url = Annotated[str, Argument(metavar="URL", help="The server's root, as in http://HOST:8000.")]
Data = Annotated[str | None, Option(help=f"Rows to send: {DATA_KINDS}.", show_default="made up")]
ApiKey = Annotated[str | None, Option(envvar="HIGHWAY_API_KEY", help="Sent as a bearer token.")]
Check = Annotated[Path | None, Option(metavar="BUNDLE", help="Compare answers with a local run.")]
Plot = Annotated[Path | None, Option(help="Draw latency against throughput: .png, .svg or .pdf.")]


@with_flags
def load(
    url: Url,
    request: RequestOptions,
    options: LoadOptions,
    reading: ReadOptions,
    data: Data = None,
    api_key: ApiKey = None,
    check: Check = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Load-test a server. Exits with 1 on a missed target or a wrong answer.

    It sends up to 256 distinct requests, in rotation.
    It is one process, and says so when it is the bottleneck.
    """
    from ..loadtest.checker import Checker
    from ..loadtest.generator import Generator
    from ..loadtest.report import run_test
    from ..loadtest.workload import prepare

    if plot:
        from ..loadtest import plot as plotting

        plotting.check_plot_path(plot)

    with _runner() as runner, _progress_bar() as show:
        workload = runner.run(prepare(url, request, key=api_key, data=data, reading=reading))
        for warning in workload.warnings:
            print_status(f"Warning: {warning}")
        checker = Checker(check, workload) if check else None
        generator = Generator(workload, options, checker, show)
        report = runner.run(run_test(generator.measure, options))

    rows = counted(request.rows, "row")
    title = f"{workload.model}: {request.protocol}, gates={request.gates}, {rows} a request"
    if as_json:
        summary = vars(request) | {"model": workload.model, "checked": bool(check)}
        print(json.dumps(summary | report.as_dict(), indent=2))
    else:
        print(f"{title}; latency in ms", "", *report.table(), "", sep="\n")
        _print_verdict(report, options, checked=bool(check))
    if plot:
        plotting.plot(report.runs, title, options.p99, plot)
    if report.misses:
        raise Exit(1)


def _runner() -> asyncio.Runner:
    if sys.platform == "win32":
        return asyncio.Runner()
    import uvloop

    return asyncio.Runner(loop_factory=uvloop.new_event_loop)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Draws a bar on a terminal. It has no thread of its own, which would add to the latencies."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not sys.stderr.isatty()
    with Progress(console=console, transient=True, auto_refresh=False, disable=hidden) as bar:
        task = bar.add_task("", total=1)
        yield lambda note, share: bar.update(task, description=note, completed=share, refresh=True)


def _print_verdict(report: "Report", options: LoadOptions, *, checked: bool) -> None:
    if report.highest_rate:
        rate = f"{report.highest_rate:,.0f} requests a second"
        print(f"The highest rate with p99 within {options.p99:g} ms is {rate}")
    if report.misses:
        print(f"FAILED: {'; '.join(report.misses)}")
    elif checked:
        print("PASSED: every answer was right")
    else:
        print("PASSED")
