"""The query of a request for inference."""

from urllib.parse import parse_qsl

from ...core.errors import listed, quoted


def read_query(query: bytes, known: tuple[str, ...]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Returns the known parameters that have a value, and a warning for whatever else it holds.

    Others are not refused, since a gateway may add its own. Their values may be keys, so no
    warning shows them.
    """
    values: dict[str, str] = {}
    unknown: dict[str, None] = {}
    repeated: dict[str, None] = {}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name not in known:
            unknown[name] = None
        elif value:
            if values.get(name, value) != value:
                repeated[name] = None
            values[name] = value
    warnings = [f'the query repeats "{name}"; used {quoted(values[name])}' for name in repeated]
    if unknown:
        takes = "no parameters on this route"
        if known:
            takes = "only " + " and ".join(map(quoted, known))
        warnings.append(f"ignored {listed(list(unknown), 5)} in the query, which takes {takes}")
    return values, tuple(warnings)
