"""`App`: the FastAPI app, with `predict` for routes that its user adds."""

import secrets
from typing import Any

import numpy as np
from fastapi import FastAPI, HTTPException

from ...bundle.predictions import Predictions
from ...core.defaults import GATE_DETAILS, GateDetail
from ...core.encoding import Instances
from ...core.errors import InputError, quoted, valid_unicode
from ...core.nested_lists import as_lists
from ...core.signature import Signature
from ...inputs.encodings import python_values
from .. import tracing
from ..admission import Ticket
from ..errors import BadRequest, NotFound, RequestError
from ..inference import admit, infer
from ..loader import ModelVersion
from ..request import InferenceRequest
from ..state import Service
from .replies import ERROR_HEADERS
from .request import CURRENT_REQUEST

VALUE_BYTES = 4


class App(FastAPI):
    """What `create_app` returns."""

    def __init__(self, service: Service, **options: Any) -> None:
        super().__init__(**options)
        self._service = service

    def mount(self, path: str, *arguments: Any, **keywords: Any) -> None:
        self._check_unguarded(path)
        super().mount(path, *arguments, **keywords)

    def add_route(self, path: str, *arguments: Any, **keywords: Any) -> None:
        self._check_unguarded(path)
        super().add_route(path, *arguments, **keywords)

    def _check_unguarded(self, path: str) -> None:
        if self.router.dependencies:
            raise InputError(
                f"{path} would be open to all, since FastAPI runs no dependency for a mount or a "
                "plain route; use add_api_route, or add it to a parent app that mounts this one"
            )

    async def predict(
        self,
        instances: Any,
        *,
        model: str | None = None,
        version: str | int | None = None,
        gates: GateDetail = "mean",
        top_k: int | None = None,
        request_id: str | None = None,
    ) -> Predictions:
        """Predicts in the same batches as the predict routes, with their limits, metrics and logs.

        `instances` is a list, as a request has it, or an array of rows. An image file is bytes, and
        no text is ever taken for a path. `model` and `version` are the defaults, unless given.
        `request_id` is for the prediction log, and is the current request's by default.

        Raises HTTPException, with the status and the message that a predict route would send.
        In a route that is a plain `def`, call `anyio.from_thread.run(app.predict, rows)`.
        """
        service = self._service
        service.start()
        try:
            if model is None and service.repository.default is None:
                raise NotFound("there is no default model; give predict a model")
            chosen = service.repository.find(model, None if version is None else str(version))
            request = _request(chosen, instances, gates, top_k)
            request.request_id = _join_current_request(chosen, request_id)
            return await service.on_event_loop(_predict(service, chosen, request))
        except RequestError as error:
            headers = ERROR_HEADERS.get(error.status, [])
            as_text = {name.decode(): value.decode() for name, value in headers}
            raise HTTPException(error.status, valid_unicode(str(error)), as_text) from None


def _request(
    model: ModelVersion, given: Any, gates: GateDetail, top_k: int | None
) -> InferenceRequest:
    if gates not in GATE_DETAILS:
        raise BadRequest(f"gates is {quoted(gates)}; use none, mean, full or positions")
    try:
        selection = model.engine.outputs.for_gates("python", gates, top_k)
    except InputError as error:
        raise BadRequest(str(error)) from None
    instances = _as_instances(given, model.signature)
    return InferenceRequest(
        data=instances,
        rows=len(instances.items),
        selection=selection,
        reply_row_bytes=selection.total_width * VALUE_BYTES,
        position_bytes=VALUE_BYTES,
        warnings=(),
    )


def _as_instances(given: Any, signature: Signature) -> Instances:
    is_array = isinstance(given, np.ndarray) and given.ndim > 0
    if not ((is_array or isinstance(given, list | tuple)) and len(given)):
        raise BadRequest(
            f"the instances are {quoted(given)}; give a list of at least one, "
            f"as in [{signature.encoding.example_json}]"
        )
    if signature.encoding.takes_records:
        return Instances(python_values.as_instances(given))
    if is_array and given.dtype.kind in "fiu" and signature.flat_values:
        return Instances(given)
    return Instances(as_lists(given))


def _join_current_request(model: ModelVersion, request_id: str | None) -> bytes:
    """Names the version in the log line of the request being handled, and returns the id to log."""
    context = CURRENT_REQUEST.get(None)
    if context:
        context.target = model.target
    if request_id is not None:
        return valid_unicode(str(request_id)).encode()
    return context.id if context else secrets.token_hex(8).encode()


async def _predict(service: Service, model: ModelVersion, request: InferenceRequest) -> Predictions:
    with (
        tracing.prediction_span() as span,
        Ticket(service.settings, service.memory) as ticket,
    ):
        tracing.describe_request(span, model.name, model.version, request.request_id.decode())
        await admit(model, 0, ticket)
        await ticket.finish_upload()
        [(_, outcome)] = [finished async for finished in infer(model, [request], ticket, span=span)]
    if isinstance(outcome, Exception):
        raise outcome
    outcome.version = model.version
    return outcome
