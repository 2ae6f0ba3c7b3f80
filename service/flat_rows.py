"""The usual predict body, read with no Python object for each number."""

import math
import sys
from typing import Any

import numpy as np

from ..core.arrays import FLOAT32_MAX
from ..core.types import Array, Shape

if HAS_SIMDJSON := sys.version_info < (3, 14):  # It has no wheels for later versions.
    import simdjson

FIELDS = (["instances"], ["instances", "gates"], ["gates", "instances"])


def read_flat_rows(body: bytes, shape: Shape) -> tuple[Array, dict[str, Any]] | None:
    """The rows and the other fields, if every instance is a flat array of float32 numbers that fills `shape`.

    Anything else is left to the general reader, which can also say what is wrong with it.
    """
    if not HAS_SIMDJSON:
        return None
    try:
        request: Any = simdjson.Parser().parse(body)
        if (fields := list(request.keys())) not in FIELDS:
            return None
        instances, others = request["instances"], {"gates": request["gates"]} if len(fields) > 1 else {}
        # `as_buffer` flattens whatever it is given, so the brackets are counted to rule out deeper arrays.
        if body.count(b"[") != len(instances) + 1 or set(map(len, instances)) != {math.prod(shape)}:
            return None
        values = np.frombuffer(instances.as_buffer(of_type="d"))
    except (ValueError, TypeError, AttributeError, RuntimeError):
        return None
    if type(others.get("gates", "")) is not str:
        return None
    if not -FLOAT32_MAX <= values.item(values.argmin()) <= values.item(values.argmax()) <= FLOAT32_MAX:
        return None
    return values.astype(np.float32).reshape(-1, *shape), others
