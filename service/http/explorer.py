"""The explorer page: static files that use the public routes and nothing else."""

import html
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

FILES = {
    "/" if path.name == "index.html" else f"/static/{path.name}": path
    for path in Path(__file__).with_name("static").iterdir()
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",  # Otherwise an upgrade could leave a browser with some old files and some new.
    "Vary": "Accept",
    "X-Content-Type-Options": "nosniff",
}
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def add_routes(app: FastAPI, *, has_root_path: bool) -> None:
    def add(url: str, path: Path) -> None:
        @app.get(url, include_in_schema=False)
        async def explorer(request: Request) -> Response:
            accepted = request.headers.get("accept", "").lower()
            if url == "/" and "application/json" in accepted and "text/html" not in accepted:
                return JSONResponse(
                    {"status": "alive"}, headers=HEADERS
                )  # KServe v1's liveness check.
            if (
                url == "/" and has_root_path
            ):  # The browser may be at /PREFIX, whose relative links would leave it.
                base = f'<head><base href="{html.escape(request.scope.get("root_path", ""))}/" />'
                return HTMLResponse(
                    path.read_text("utf-8").replace("<head>", base, 1), headers=HEADERS
                )
            return FileResponse(path, headers=HEADERS, media_type=MEDIA_TYPES.get(path.suffix))

    for url, path in FILES.items():
        add(url, path)
