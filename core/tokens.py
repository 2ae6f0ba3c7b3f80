# SHIM
import importlib

_tokens = importlib.import_module("highwaynet.inputs.encodings.tokens")
TokenField = _tokens.TokenField


class TokenInputs(_tokens.TokenInputs):
    def __init__(self, specs, axis, encoding):
        super().__init__(specs, axis, encoding.fields, encoding.pads_start, encoding.pad_multiple)
        object.__setattr__(self, "encoding", encoding)
        object.__setattr__(self, "tokens", None)
