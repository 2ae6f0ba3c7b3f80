"""The API page at /docs: Swagger UI from an installed package, so that it needs no other host."""

import json
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.encoders import jsonable_encoder
from fastapi.openapi.docs import get_swagger_ui_oauth2_redirect_html
from fastapi.responses import FileResponse

OWN = Path(__file__).with_name("api_static")
SWAGGER_UI = Path(str(files("fastapi_swagger.resources")))
FILES = {
    "/docs": (OWN / "index.html", "text/html"),
    "/docs/page.css": (OWN / "page.css", "text/css"),
    "/docs/page.js": (OWN / "page.js", "text/javascript"),
    "/docs/swagger-ui.css": (SWAGGER_UI / "swagger-ui.css", "text/css"),
    "/docs/swagger-ui-bundle.js": (SWAGGER_UI / "swagger-ui-bundle.js", "text/javascript"),
}
SETTINGS = "/docs/settings.js"
PATHS = (SETTINGS, *FILES)
HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}


def add_routes(app: FastAPI) -> None:
    def add(url: str, path: Path, media_type: str) -> None:
        @app.get(url, include_in_schema=False)
        async def docs() -> Response:
            return FileResponse(path, headers=HEADERS, media_type=media_type)

    for url, (path, media_type) in FILES.items():
        add(url, path, media_type)

    @app.get(SETTINGS, include_in_schema=False)
    async def docs_settings() -> Response:
        """FastAPI's settings for Swagger UI, which a user of `create_app` may have set."""
        settings = {"parameters": app.swagger_ui_parameters, "oauth": app.swagger_ui_init_oauth}
        module = f"export default {json.dumps(jsonable_encoder(settings))};"
        return Response(module, headers=HEADERS, media_type="text/javascript")

    # A user of `create_app` may have added routes that sign in with OAuth2.
    app.get("/docs/oauth2-redirect", include_in_schema=False)(get_swagger_ui_oauth2_redirect_html)
