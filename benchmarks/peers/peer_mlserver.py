"""Seldon MLServer with adaptive batching, in one process. POST /v2/models/m/infer."""

import asyncio

import uvloop
from common import MAX_BATCH, PORT, open_session, output_names
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Model(MLModel):
    async def load(self) -> bool:
        self.session = open_session()
        self.names = output_names(self.session)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        arrays = self.session.run(None, {"x": NumpyCodec.decode_input(payload.inputs[0])})
        outputs = [NumpyCodec.encode_output(n, a) for n, a in zip(self.names, arrays, strict=False)]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def main() -> None:
    settings = Settings(
        host="127.0.0.1",
        http_port=PORT,
        grpc_port=0,
        metrics_port=0,
        parallel_workers=0,
        debug=False,
    )
    model = ModelSettings(
        name="m", implementation=Model, max_batch_size=MAX_BATCH, max_batch_time=0.001
    )
    await MLServer(settings).start([model])


if __name__ == "__main__":
    uvloop.install()
    asyncio.run(main())
