"""The routes of other servers that this one lacks, so that a refusal can name what was asked."""

import re

V1_MODEL = r"/v1/models/[^/:]+(/versions/[^/:]+)?"
V2_MODEL = r"/v2/models/[^/]+(/versions/[^/]+)?"
NO_STATISTICS = "the statistics extension is not supported; see /metrics"
REFUSALS = {
    rf"{V1_MODEL}:(classify|regress)": "TensorFlow Serving's :classify and :regress are not "
    "supported; use :predict",
    rf"{V1_MODEL}/metadata": "TensorFlow Serving's /metadata is not supported; "
    "GET /v1/models/NAME describes a model",
    r"/v1/models/[^/]+/labels/.+": "TensorFlow Serving's version labels are not supported; "
    "use /versions/VERSION",
    rf"{V1_MODEL}:explain": 'KServe\'s :explain is not supported; :predict gives the "gates"',
    r"/v2/(system|cuda)sharedmemory/.+": "shared memory is not supported; send binary tensors",
    r"/v2/repository/models/[^/]+/(un)?load": "loading and unloading on request are not "
    "supported; the server follows its model folder",
    rf"{V2_MODEL}/stats": NO_STATISTICS,
    rf"(/v2|{V2_MODEL})/trace/setting": "the trace extension is not supported",
    r"/v2/logging": "the logging extension is not supported",
    rf"{V2_MODEL}/generate(_stream)?": "the generate extension is not supported; use /infer",
}


def unsupported_route(path: str) -> str | None:
    """Returns the refusal for a path that is one of those."""
    for pattern, refusal in REFUSALS.items():
        if re.fullmatch(pattern, path):
            return refusal
    return None
