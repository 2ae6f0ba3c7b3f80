"""The explorer page: static files that use the public routes and nothing else."""

import html
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

STATIC = Path(__file__).with_name("static")
INDEX = STATIC / "index.html"
FILES = {f"/static/{path.name}": path for path in STATIC.iterdir() if path != INDEX}
PATHS = ("/", *FILES)
POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
HEADERS = {
    "Content-Security-Policy": POLICY,
    # Otherwise an upgrade could leave a browser with some old files and some new.
    "Cache-Control": "no-cache",
    "Vary": "Accept",
    "X-Content-Type-Options": "nosniff",
}
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def add_routes(app: FastAPI, *, has_root_path: bool) -> None:
    @app.get("/", name="explorer", include_in_schema=False)
    async def index(request: Request) -> Response:
        accepted = request.headers.get("accept", "").lower()
        if "application/json" in accepted and "text/html" not in accepted:
            # KServe v1's liveness check.
            return JSONResponse({"status": "alive"}, headers=HEADERS)
        if not has_root_path:
            return _file(INDEX)
        # The browser may be at /PREFIX, whose relative links would leave it.
        prefix = html.escape(request.scope.get("root_path", ""))
        page = INDEX.read_text("utf-8").replace("<head>", f'<head><base href="{prefix}/" />', 1)
        return HTMLResponse(page, headers=HEADERS)

    def add_file(url: str, path: Path) -> None:
        @app.get(url, include_in_schema=False)
        async def explorer() -> Response:
            return _file(path)

    for url, path in FILES.items():
        add_file(url, path)


def _file(path: Path) -> Response:
    return FileResponse(path, headers=HEADERS, media_type=MEDIA_TYPES.get(path.suffix))
