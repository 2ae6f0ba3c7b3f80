"""Requests with marked rows, for the model `flat` of the `mergeable` fixture."""

import json

from tests.support.clients import body_of, request_bytes

PATH = "/v1/models/flat:predict"
STALL = 1001
REJECT = 1003
"""With STALL, the marks that rigged.py acts on."""


def row(mark):
    return [mark, 2, -1, 0]


def of_rows(*rows, query=""):
    return request_bytes(body_of(*rows), path=PATH + query)


def marked(*marks, query=""):
    """Returns a request with a row for each mark."""
    return of_rows(*map(row, marks), query=query)


def statuses(replies):
    return [reply.status for reply in replies]


def read_replies(connections):
    return [connection.read_reply() for connection in connections]


def error_of(reply):
    return json.loads(reply.body)["error"]
