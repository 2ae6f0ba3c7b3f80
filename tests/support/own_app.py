"""A user's own program, which uvicorn runs: `running(BUNDLE, HOW, command=OWN_PROGRAM)`.

HOW is `alone`, `mounted` at /ml with no lifespan, or `signed` for a dependency that reads the body.
"""

import sys

SOURCE = """
import json, socket, sys, uvicorn
from fastapi import Depends, FastAPI, Request
from highwaynet.service import create_app

async def read_body(request: Request):
    await request.body()

path, how = sys.argv[1:]
app = create_app(path, dependencies=[Depends(read_body)] if how == "signed" else None)
host = app
if how == "mounted":
    host = FastAPI()
    host.mount("/ml", app)

@host.post("/twice")
async def twice(row: list[float]):
    return [(await app.predict([row] * count)).labels for count in (1, 2)]

listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
print(json.dumps({"message": "serving", "url": url}), flush=True)
uvicorn.Server(uvicorn.Config(host, log_config=None, ws="none")).run([listener])
"""
OWN_PROGRAM = [sys.executable, "-P", "-c", SOURCE]
