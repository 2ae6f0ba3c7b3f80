"""A container's health check. The image has no curl, and `highway` is far slower to start."""

import os
import sys
from http.client import HTTPConnection

if __name__ == "__main__":
    server = HTTPConnection("localhost", int(os.environ["HIGHWAY_PORT"]), timeout=4)
    try:
        server.request("GET", "/v2/health/ready")
        reply = server.getresponse()
    except OSError as error:
        sys.exit(f"the server does not answer: {error}")
    if reply.status != 200:
        sys.exit(reply.read().decode())
