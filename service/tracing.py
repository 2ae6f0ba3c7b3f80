"""OpenTelemetry: sending traces where the standard variables say, and a prediction's attributes."""

import os
from contextlib import AbstractContextManager
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.trace import Span

from ..core.errors import InputError, first_line, install_command, quoted
from .jobs import Result

SERVICE_NAME = "highwaynet"
HTTP_PROTOCOL = "http/protobuf"
GRPC_PORT = 4317
FOR_NO_TRACES = "For no traces, set OTEL_TRACES_EXPORTER=none"


def has_provider() -> bool:
    """Returns whether this process has set up tracing, by `start_tracing` or in its own way."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def is_left_to_fastapi() -> bool:
    """Returns whether FastAPI is told to set up OpenTelemetry, which it does as an app starts."""
    return _setting("FASTAPI_OTEL_AUTO_CONFIGURE") == "true"


def start_tracing() -> None:
    """Sends this process's spans to the OTLP endpoint, if one is set, or raises InputError.

    A program that has its own provider is left to send them itself.
    """
    variable = _first_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    is_off = _setting("OTEL_SDK_DISABLED") == "true" or _setting("OTEL_TRACES_EXPORTER") == "none"
    if not variable or is_off or has_provider() or is_left_to_fastapi():
        return
    _check_transport(variable)
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise InputError(
            f"{variable} is set, and traces need the otel extra: {install_command('otel')}. "
            f"{FOR_NO_TRACES}"
        ) from None
    try:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = Resource.create({"service.name": SERVICE_NAME})
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise InputError(f"an OTEL_ variable is not valid: {first_line(error)}") from None
    trace.set_tracer_provider(provider)


def flush_traces() -> None:
    flush = getattr(trace.get_tracer_provider(), "force_flush", None)
    if flush:
        flush()


def _setting(variable: str) -> str:
    return os.getenv(variable, "").strip().lower()


def _first_set(*variables: str) -> str | None:
    return next(filter(_setting, variables), None)


def _check_transport(endpoint_variable: str) -> None:
    """Refuses settings under which no span would arrive. It quotes no URL, which may hold a key."""
    exporter = _setting("OTEL_TRACES_EXPORTER")
    if exporter not in ("", "otlp"):
        raise InputError(f"OTEL_TRACES_EXPORTER is {quoted(exporter)}; it must be otlp or none")

    try:
        url = urlsplit(_setting(endpoint_variable))
        port = url.port
    except ValueError:
        url = urlsplit("")
        port = None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InputError(f"{endpoint_variable} must be a URL, such as http://collector:4318")

    use_http = f"traces are sent over HTTP, for which a collector's port is 4318. {FOR_NO_TRACES}"
    protocol = _first_set("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and _setting(protocol) != HTTP_PROTOCOL:
        given = quoted(_setting(protocol))
        raise InputError(f"{protocol} is {given}, and must be {HTTP_PROTOCOL}: {use_http}")
    if port == GRPC_PORT and not protocol:
        raise InputError(
            f"{endpoint_variable} has gRPC's port, {GRPC_PORT}; {use_http}. "
            f"If that port takes HTTP too, set OTEL_EXPORTER_OTLP_PROTOCOL={HTTP_PROTOCOL}"
        )


def current_trace_id() -> str:
    """Returns it in hexadecimal, or an empty text outside a trace."""
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else ""


def prediction_span() -> AbstractContextManager[Span]:
    """Starts a span for a prediction that has no request's span to itself.

    It leaves out an error's message, which may quote the data.
    """
    tracer = trace.get_tracer(SERVICE_NAME)
    return tracer.start_as_current_span(
        "highway.predict", record_exception=False, set_status_on_exception=False
    )


def describe_request(span: Span, model: str, version: str, request_id: str) -> None:
    span.set_attribute("highway.model", model)
    span.set_attribute("highway.version", version)
    span.set_attribute("highway.request_id", request_id)


def describe_run(span: Span, result: Result) -> None:
    span.set_attribute("highway.rows", len(result.batch))
    if result.job.started_at is not None:
        span.set_attribute("highway.queue_seconds", result.job.started_at - result.job.queued_at)
        span.set_attribute("highway.run_seconds", result.job.run_seconds)
