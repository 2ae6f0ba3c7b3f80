"""LitServe with batching. POST /predict {"instances": [[...]]}."""

from typing import Any

import litserve
import numpy as np
from common import MAX_BATCH, PORT, Array, open_session, output_names


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.session = open_session()
        self.names = output_names(self.session)

    def decode_request(self, request: dict[str, Any]) -> Array:
        return np.asarray(request["instances"], np.float32)

    def batch(self, inputs: list[Array]) -> Array:
        return np.concatenate(inputs)

    def predict(self, x: Array) -> list[Array]:
        return self.session.run(None, {"x": x})

    def unbatch(self, outputs: list[Array]) -> list[tuple[Array, ...]]:
        return list(zip(*outputs, strict=False))

    def encode_response(self, outputs: tuple[Array, ...]) -> dict[str, Any]:
        return {name: output.tolist() for name, output in zip(self.names, outputs, strict=False)}


if __name__ == "__main__":
    api = Api(max_batch_size=MAX_BATCH, batch_timeout=0.001 if MAX_BATCH > 1 else 0.0)
    server = litserve.LitServer(api, accelerator="cpu")
    server.run(host="127.0.0.1", port=PORT, log_level="warning", generate_client_file=False)
