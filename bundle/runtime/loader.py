"""Loads a bundle on a device: chooses its graph, opens a session, and replays its probe there.

On a GPU, loading goes through the device's thread in short steps, and other models' batches run in
between. On the CPU it stays on the caller's thread.
"""

import contextlib
import math
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import TypeVar

import numpy as np

from ...core.batch import Batch
from ...core.errors import CheckError, OutOfMemory
from ...core.grouping import row_lengths
from ...core.types import Array
from ..format.probe import Probe
from ..format.report import Check, Report
from ..format.store import FUSED, MODEL, Bundle
from ..outputs import GRAPH_OUTPUTS, LOGITS
from .devices import Device, explain_failure, out_of_memory
from .engine import Engine
from .native.library import OperatorUnavailable, check_operator
from .ort_setup import cpu_quota, ort
from .pace import TIMED_RUNS, Pace, least_working_seconds, measure_pace
from .probe_batches import mixed_batches, rows_of_lengths
from .sessions import Bucket, CpuSession, CudaSession, Graph, Session, batch_sizes, cuda_buckets
from .settings import EngineSettings
from .unusual_check import read_check, with_scores_in_probe

MAX_UNTIMED_WIDTH = 128
"""On a GPU, one multiprocessor reads all of a fused layer's weights. Wider, cuBLAS may win."""
CLEARLY_FASTER = 0.95
UNFUSED = "runs unfused, which is slower"
UNCAPTURED = "runs on CUDA uncaptured, which is slower"

Result = TypeVar("Result")


def load_engine(bundle: Bundle, device: Device, settings: EngineSettings) -> Engine:
    """Returns an engine that has passed the bundle's probe on the device, or raises CheckError.

    The fused graph is used if it loads and passes. Otherwise the portable one is, with a warning.
    OutOfMemory is raised at once, since a slower engine would outlast the shortage.
    """
    bundle.manifest.encoding.check_probe()
    check = read_check(bundle)
    if check:
        bundle = with_scores_in_probe(bundle, check)
    load = partial(_load_graph, bundle, device, settings)
    load_portable = partial(load, Graph(str(bundle.path), bundle.model, check, is_fused=False))
    if settings.fused == "off" or not bundle.manifest.fused:
        return load_portable()
    try:
        check_operator(device)
        load_fused = partial(load, Graph(FUSED, bundle.read_fused(), check, is_fused=True))
        widest = max(layer.width for layer in bundle.manifest.layers)
        if device.gpu is not None and widest > MAX_UNTIMED_WIDTH:
            return _load_faster(load_fused, load_portable)
        return load_fused()
    except OutOfMemory:
        raise
    except (OperatorUnavailable, CheckError) as error:
        reason = str(error)
        is_installation = isinstance(error, OperatorUnavailable)
    engine = load_portable()
    engine.warnings.insert(0, f"{UNFUSED}: {reason}")
    if is_installation:
        engine.installation_warning = engine.warnings[0]
    else:
        engine.fused_failure = reason
    return engine


def best_seconds(engine: Engine, rows: int, outputs: Sequence[str]) -> float:
    """Returns the shortest of a few times that a batch of that many rows takes."""
    return min(timeit.repeat(_timed_run(engine, rows, outputs), number=1, repeat=TIMED_RUNS))


def _timed_run(engine: Engine, rows: int, outputs: Sequence[str]) -> Callable[[], object]:
    return partial(engine.run, _timed_rows(engine.bundle).repeated(rows), outputs)


def _timed_rows(bundle: Bundle) -> Batch:
    """Returns the probe's longest rows."""
    rows = bundle.probe.batch
    lengths = row_lengths(bundle.signature, rows)
    if not lengths:
        return rows
    return rows_of_lengths(bundle, max(lengths, key=math.prod)).batch


def _load_faster(load_fused: Callable[[], Engine], load_portable: Callable[[], Engine]) -> Engine:
    """Prefers the portable graph if it is clearly the faster, at the smallest or largest batch."""
    fused = load_fused()
    fused_seconds = _time_extreme_sizes(fused)
    _step(fused, fused.close)
    with contextlib.suppress(CheckError):
        portable = load_portable()
        if (_time_extreme_sizes(portable) < CLEARLY_FASTER * fused_seconds).any():
            warning = "runs unfused, which was timed as faster for layers this wide on this GPU"
            portable.warnings.insert(0, warning)
            return portable
        _step(portable, portable.close)
    return load_fused()


def _time_extreme_sizes(engine: Engine) -> Array:
    timings = [partial(best_seconds, engine, rows, [LOGITS]) for rows in (1, engine.max_batch)]
    return np.array([_step(engine, timing) for timing in timings])


def _load_graph(bundle: Bundle, device: Device, settings: EngineSettings, graph: Graph) -> Engine:
    engine = Engine(bundle, device, graph, settings)
    if device.gpu is None:
        threads = settings.threads or cpu_quota()
        _start(engine, partial(CpuSession, graph, bundle.signature, threads), buckets=[])
        engine.pace = _measure_pace(engine, partial(_cpu_seconds, engine, threads))
    else:
        _start_on_cuda(engine, device.gpu, may_capture=settings.cuda_graphs == "auto")
        pace = _measure_pace(engine, lambda rows: best_seconds(engine, rows, GRAPH_OUTPUTS))
        engine.pace = replace(pace, max_inline_cost=0)
    return engine


def _start_on_cuda(engine: Engine, gpu: int, *, may_capture: bool) -> None:
    """Starts with CUDA graphs if they can be captured and pass the probe, or else without."""
    bundle = engine.bundle
    sizes = batch_sizes(engine.device, engine.max_batch)
    buckets = cuda_buckets(bundle.signature, sizes, engine.limit.max_rows)
    create = partial(CudaSession, engine.graph, bundle, gpu)
    # cuDNN reads an RNN's lengths from host memory, which a replay would find freed.
    can_capture = not bundle.manifest.recurrent
    # A CUDA graph's outputs have one shape, and a tagger's scores follow its rows' lengths.
    can_capture &= not (bundle.manifest.is_tagger and bundle.signature.variable_axes)
    if may_capture and buckets and can_capture:
        try:
            _start(engine, partial(create, buckets), buckets)
            return
        except OutOfMemory:
            raise
        except CheckError as error:
            cause = str(error).replace(str(bundle.path), MODEL)
            engine.warnings.append(f"{UNCAPTURED}, since with CUDA graphs {cause}")
    _start(engine, partial(create, buckets=[]), buckets=[])


def _start(engine: Engine, create_session: Callable[[], Session], buckets: list[Bucket]) -> None:
    """Opens a session and probes it.

    On CUDA the first run in a bucket captures its graph. A larger run can replace scratch memory
    that a smaller graph reads, so the largest goes first, and nothing is probed until the last has
    been captured.
    """
    engine.buckets = buckets
    engine.probe_errors.clear()
    _step(engine, partial(engine.open, create_session))
    for bucket in reversed(buckets):
        rows = _probe_for(engine.bundle, bucket).batch.repeated(bucket.rows)
        _step(engine, partial(_run_in_bucket, engine, bucket, rows, GRAPH_OUTPUTS))
    for size in batch_sizes(engine.device, engine.max_batch):
        _step(engine, partial(engine.replay_probe, size))
    if not engine.bundle.signature.variable_axes:
        return
    for batch in mixed_batches(engine.bundle, engine.max_batch):
        _step(engine, partial(engine.replay_batch, batch))
    for bucket in buckets:
        probe = _probe_for(engine.bundle, bucket).outputs(engine.fixed_outputs)
        run = partial(_run_in_bucket, engine, bucket)
        for batch in probe.differing_batches(bucket.rows):
            _step(engine, partial(batch.replay, run, engine.where))


def _probe_for(bundle: Bundle, bucket: Bucket) -> Probe:
    """Returns the probe's rows that are short enough for a bucket."""
    lengths = row_lengths(bundle.signature, bundle.probe.batch)
    if not lengths:
        return bundle.probe
    return bundle.probe.rows(np.flatnonzero([bucket.holds(1, own) for own in lengths]))


def _run_in_bucket(
    engine: Engine, bucket: Bucket, batch: Batch, outputs: Sequence[str]
) -> dict[str, Array]:
    signature = engine.bundle.signature
    lengths = dict(zip(signature.variable_axes, bucket.lengths, strict=True))
    return engine.run_padded(batch, lengths, outputs)


def _measure_pace(engine: Engine, seconds_for: Callable[[int], float]) -> Pace:
    def time_rows(rows: int) -> float:
        return _step(engine, partial(seconds_for, rows))

    row_cost = engine.running_costs(_timed_rows(engine.bundle))[1]
    return measure_pace(time_rows, row_cost, engine.max_batch)


def _cpu_seconds(engine: Engine, threads: int, rows: int) -> float:
    return least_working_seconds(_timed_run(engine, rows, GRAPH_OUTPUTS), threads)


def _step(engine: Engine, step: Callable[[], Result]) -> Result:
    """Runs one step of loading. A failure closes the engine, and is a CheckError."""

    def attempt() -> Result | CheckError:
        # The error is a new one, since a raised one's frames would carry the session to our thread.
        try:
            return step()
        except CheckError as error:
            failure = type(error)(str(error))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            message = f"{engine.graph.name} cannot run on {engine.device}: {explain_failure(error)}"
            failure = out_of_memory(error, engine.device) or CheckError(message)
        engine.close()
        return failure

    outcome = attempt() if engine.device.gpu is None else engine.thread.call(attempt)
    if isinstance(outcome, CheckError):
        raise outcome
    return outcome


def probe_report(bundle: Bundle, device: Device) -> Report:
    """Replays the probe on each of a bundle's graphs. A failure is a fault in the report."""
    settings = EngineSettings.read()
    report = _probe_graph(bundle, device, EngineSettings.read(fused="off"))
    if bundle.fused_damage:
        return report.with_problems(bundle.fused_damage)
    if not (report.passed and bundle.manifest.fused and settings.fused == "auto"):
        return report
    as_served = _probe_graph(bundle, device, settings)
    if not as_served.fused:  # The portable graph took over, and this report says why.
        return as_served
    return report.including(as_served, FUSED).model_copy(update={"fused": as_served.fused})


def _probe_graph(bundle: Bundle, device: Device, settings: EngineSettings) -> Report:
    report = partial(
        Report,
        reference=f"the probe, as answered at export by {bundle.report.reference}",
        source_compared=False,
        device=str(device),
        rows=len(bundle.probe.batch),
        row_kind="made-up",
        versions={"highwaynet": version("highwaynet"), "onnxruntime": ort.__version__},
    )
    try:
        engine = load_engine(bundle, device, settings)
    except CheckError as error:
        return report(batch_sizes=(), outputs=(), problems=(str(error),))
    checks = tuple(_worst_check(engine, name) for name in bundle.probe.tolerances)
    report = partial(report, batch_sizes=tuple(sorted(engine.probe_errors)), outputs=checks)
    if engine.fused_failure:
        return report(problems=(engine.fused_failure,))
    return report(fused=engine.fused, warnings=tuple(engine.warnings))


def _worst_check(engine: Engine, name: str) -> Check:
    error, size = max((errors[name], size) for size, errors in engine.probe_errors.items())
    tolerance = engine.bundle.probe.tolerances[name]
    return Check(
        quantity=name, error=error, tolerance=tolerance, unit=None, inputs="probe", batch_size=size
    )
