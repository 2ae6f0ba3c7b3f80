"""The explorer at / and Swagger UI at /docs. Both use only the public routes, and no other host."""

import html
import json
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.openapi.docs import get_swagger_ui_oauth2_redirect_html
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, RedirectResponse

from ..state import Service

EXPLORER = Path(__file__).with_name("static")
INDEX = EXPLORER / "index.html"
API_PAGE = Path(__file__).with_name("api_static")
SWAGGER_UI = Path(str(files("fastapi_swagger.resources")))

EXPLORER_FILES = {f"/static/{path.name}": path for path in EXPLORER.iterdir() if path != INDEX}
DOCS_FILES = {
    "/docs": API_PAGE / "index.html",
    "/docs/page.css": API_PAGE / "page.css",
    "/docs/page.js": API_PAGE / "page.js",
    "/docs/swagger.js": API_PAGE / "swagger.js",
    "/docs/swagger-ui.css": SWAGGER_UI / "swagger-ui.css",
    "/docs/swagger-ui-bundle.js": SWAGGER_UI / "swagger-ui-bundle.js",
}
DOCS_FOLDER = "/docs/"
DOCS_SETTINGS = "/docs/settings.js"
OAUTH2_REDIRECT = "/docs/oauth2-redirect"
PATHS = ("/", *EXPLORER_FILES, *DOCS_FILES, DOCS_FOLDER, DOCS_SETTINGS, OAUTH2_REDIRECT)

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# With caching, an upgrade could leave a browser with some old files and some new.
HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
EXPLORER_HEADERS = HEADERS | {"Content-Security-Policy": POLICY, "Vary": "Accept"}


def add_routes(app: FastAPI, service: Service) -> None:
    def add_file(url: str, path: Path, name: str, headers: dict[str, str]) -> None:
        @app.get(url, name=name, include_in_schema=False)
        async def file() -> Response:
            return FileResponse(path, headers=headers, media_type=MEDIA_TYPES.get(path.suffix))

    for url, path in EXPLORER_FILES.items():
        add_file(url, path, "explorer", EXPLORER_HEADERS)
    for url, path in DOCS_FILES.items():
        add_file(url, path, "docs", HEADERS)

    @app.get("/", include_in_schema=False)
    async def explorer(request: Request) -> Response:
        # A browser always asks for HTML by name.
        if "text/html" not in request.headers.get("accept", "").lower():
            return _liveness(service.failure())
        page = INDEX.read_text("utf-8")
        if service.settings.root_path:
            # The browser may be at /PREFIX, whose relative links would leave it.
            prefix = html.escape(request.scope.get("root_path", ""))
            page = page.replace("<head>", f'<head><base href="{prefix}/" />', 1)
        return HTMLResponse(page, headers=EXPLORER_HEADERS)

    @app.get(DOCS_FOLDER, name="docs", include_in_schema=False)
    async def docs_folder(request: Request) -> Response:
        """The page's links are relative to /docs. So is this one, to stay under any prefix."""
        query = request.url.query
        return RedirectResponse(f"../docs?{query}" if query else "../docs")

    @app.get(DOCS_SETTINGS, include_in_schema=False)
    async def docs_settings() -> Response:
        """FastAPI's settings for Swagger UI, which a user of `create_app` may have set."""
        settings = {"parameters": app.swagger_ui_parameters, "oauth": app.swagger_ui_init_oauth}
        module = f"export default {json.dumps(jsonable_encoder(settings))};"
        return Response(module, headers=HEADERS, media_type="text/javascript")

    # A user of `create_app` may have added routes that sign in with OAuth2.
    app.get(OAUTH2_REDIRECT, include_in_schema=False)(get_swagger_ui_oauth2_redirect_html)


def _liveness(failure: str | None) -> Response:
    """Answers KServe v1's liveness check."""
    if failure:
        return JSONResponse({"error": failure}, 503, EXPLORER_HEADERS)
    return JSONResponse({"status": "alive"}, headers=EXPLORER_HEADERS)
