"""mosec (Rust front end) with batching and orjson. POST /inference {"instances": [[...]]}."""

import sys
from typing import Any

import numpy as np
import orjson
from common import MAX_BATCH, PORT, Array, open_session, output_names
from mosec import Server, Worker


class Model(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.session = open_session()
        self.names = output_names(self.session)

    def deserialize(self, data: bytes) -> Array:
        return np.asarray(orjson.loads(data)["instances"], np.float32)

    def serialize(self, data: dict[str, Array]) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, data: Any) -> Any:
        if MAX_BATCH == 1:
            return dict(zip(self.names, self.session.run(None, {"x": data}), strict=False))
        outputs = self.session.run(None, {"x": np.concatenate(data)})
        return [dict(zip(self.names, row, strict=False)) for row in zip(*outputs, strict=False)]


if __name__ == "__main__":
    sys.argv += ["--address", "127.0.0.1", "--port", str(PORT), "--log-level", "error"]
    server = Server()
    server.append_worker(Model, max_batch_size=MAX_BATCH, max_wait_time=1)
    server.run()
