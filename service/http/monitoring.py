"""Health and metrics routes. They run on the event loop, so they answer during a long inference."""

import asyncio

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse

from ..scrape import scrape
from ..state import Service
from .schemas import Live, Ready

LIVE = "/v2/health/live"
READY = "/v2/health/ready"
TAG = "Monitoring"


def add_health_routes(app: FastAPI, service: Service) -> None:
    @app.get(LIVE, tags=[TAG], response_model_exclude_none=True)
    async def live(response: Response) -> Live:
        """Fails when only a restart would help: inference is dead or hung, or the device failed."""
        failure = service.failure()
        response.status_code = 503 if failure else 200
        return Live(live=not failure, error=failure)

    @app.get(READY, tags=[TAG], response_model_exclude_none=True)
    async def ready(response: Response) -> Ready:
        """Passes once the models that were there at the start have loaded, until a shutdown."""
        reason = service.why_server_unready()
        response.status_code = 503 if reason else 200
        return Ready(ready=not reason, error=reason)


def add_metrics_route(app: FastAPI, service: Service) -> None:
    @app.get("/metrics", tags=[TAG], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics, for all workers together."""
        text = await asyncio.to_thread(scrape, service.metrics, service.repository.models)
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
