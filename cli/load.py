"""`highway load`."""

import asyncio
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from ..core.defaults import GateDetail
from ..core.errors import InputError
from ..inputs.read_options import ReadOptions
from .flags import with_flags
from .options import DATA_HELP, Json, print_status

if TYPE_CHECKING:
    from ..loadtest.results import Result


@with_flags
def load(
    reading: ReadOptions,
    url: Annotated[
        str, Argument(metavar="URL", help="The server's root, such as http://127.0.0.1:8000.")
    ],
    model: Annotated[str | None, Option(help="Which model.", show_default="the only one")] = None,
    protocol: Annotated[
        Literal["predict", "v2", "v2-binary"], Option(help="Which route, and how.")
    ] = "predict",
    gates: Annotated[GateDetail, Option(help="Which gates to ask for.")] = "mean",
    rows: Annotated[int, Option(min=1, max=100_000, help="Rows a request.")] = 1,
    data: Annotated[
        str | None, Option(help=f"Rows to send: {DATA_HELP}", show_default="made up")
    ] = None,
    api_key: Annotated[
        str | None, Option(envvar="HIGHWAY_API_KEY", help="Sent as a bearer token.")
    ] = None,
    concurrency: Annotated[
        int, Option(min=1, max=10_000, help="Connections; with --rate, the most.")
    ] = 64,
    rate: Annotated[
        float | None, Option(min=0.01, max=1e6, help="Requests a second, answered or not.")
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Find the highest rate that meets --p99.")
    ] = False,
    duration: Annotated[
        float, Option(min=0.1, max=86_400, help="Seconds to measure, for each rate.")
    ] = 10,
    warmup: Annotated[float, Option(min=0, max=3600, help="Seconds before measuring.")] = 1,
    timeout: Annotated[
        float, Option(min=0.001, max=3600, help="Seconds until a request has failed.")
    ] = 10,
    p99: Annotated[float | None, Option(min=0, help="The latency target, in milliseconds.")] = None,
    max_errors: Annotated[
        float, Option(min=0, max=1, help="The share of requests that may fail.")
    ] = 0,
    check: Annotated[
        Path | None, Option(metavar="BUNDLE", help="Compare every answer with a local run.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw latency against throughput: .png, .svg or .pdf.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Load-test a server. Exits with 1 on a missed target or a wrong answer."""
    from rich.console import Console
    from rich.progress import Progress

    from ..bundle.format.staging import check_writable
    from ..loadtest import sweep as sweeping
    from ..loadtest.checker import Checker
    from ..loadtest.generator import Generator, Plan
    from ..loadtest.results import RunStats
    from ..loadtest.workload import prepare

    if sweep and (p99 is None or rate):
        raise InputError(
            "--sweep chooses the rates itself, and needs a target: pass --p99 MS, and no --rate"
        )
    if plot:
        from ..loadtest import plot as plotting

        if plot.suffix.lower() not in plotting.FORMATS:
            raise InputError(
                f"{plot} cannot be a plot; name a file that ends in {', '.join(plotting.FORMATS)}"
            )
        check_writable(plot.parent)

    bar = Progress(
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", total=1)

    def progress(label: str, share: float, stats: RunStats) -> None:
        note = f"{label}: {stats.answered:,} answered, {stats.failed:,} failed"
        bar.update(task, completed=share, description=note, refresh=True)

    with _runner() as runner, bar:
        workload = runner.run(
            prepare(
                url,
                model=model,
                protocol=protocol,
                gates=gates,
                rows=rows,
                data=data,
                key=api_key,
                reading=reading,
            )
        )
        for warning in workload.warnings:
            print_status(f"Warning: {warning}")
        checker = Checker(check, workload) if check else None
        measure = Generator(
            workload, Plan(concurrency, duration, warmup, timeout), checker, progress
        ).measure
        if sweep:
            runs, best = runner.run(
                sweeping.sweep(measure, lambda run: not run.misses(p99, max_errors))
            )
            misses = [miss for run in runs if run.wrong_answers for miss in run.misses(None, 1)]
            misses += [] if best else [f"no rate that was tried kept p99 within {p99:g} ms"]
        else:
            runs, best = [runner.run(measure(rate))], None
            misses = runs[0].misses(p99, max_errors)

    title = f"{workload.model}: {protocol}, gates={gates}, {rows} row{'s' * (rows > 1)} a request"
    highest = best.offered_rate if best else None
    if as_json:
        summary = {
            "model": workload.model,
            "protocol": protocol,
            "gates": gates,
            "rows": rows,
            "checked": bool(check),
        }
        verdict = {"passed": not misses, "misses": misses, "highest_rate": highest}
        print(
            json.dumps(
                summary | verdict | {"runs": [dataclasses.asdict(run) for run in runs]}, indent=2
            )
        )
    else:
        _show(title, runs)
        if highest:
            print(
                f"The highest rate with p99 within {p99:g} ms is {highest:,.0f} requests a second"
            )
        print(
            f"FAILED: {'; '.join(misses)}"
            if misses
            else f"PASSED{': every answer was right' if check else ''}"
        )
    if plot:
        plotting.plot(runs, title, p99, plot)
    if misses:
        raise Exit(1)


def _runner() -> asyncio.Runner:
    if sys.platform == "win32":
        return asyncio.Runner()
    import uvloop

    return asyncio.Runner(loop_factory=uvloop.new_event_loop)


def _show(title: str, runs: "list[Result]") -> None:
    print(f"{title}; latency in ms\n")
    print(
        f"{'load':>16} {'answered/s':>11}",
        *(f"{name:>8}" for name in runs[0].latency_ms),
        " errors",
    )
    for run in sorted(runs, key=lambda run: run.offered_rate or 0):
        offered = (
            f"{run.offered_rate:,.0f}/s" if run.offered_rate else f"{run.connections} connections"
        )
        errors = ", ".join(f"{count} {kind}" for kind, count in run.errors.items()) or "none"
        latencies = (f"{value:8.2f}" for value in run.latency_ms.values())
        print(f"{offered:>16} {run.requests_per_second:11,.0f}", *latencies, f" {errors}")
        if run.generator_bottleneck:
            print(
                f"{'':16} The generator is the bottleneck here, so the server can do more: {run.generator_bottleneck}"
            )
    print()
