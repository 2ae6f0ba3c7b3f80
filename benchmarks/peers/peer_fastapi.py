"""FastAPI and onnxruntime as tutorials wire them. POST /predict {"instances": [[...]]}."""

from typing import Any

import numpy as np
import uvicorn
from common import PORT, open_session, output_names
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
session = open_session()
names = output_names(session)


class Body(BaseModel):
    instances: list[list[float]]


@app.post("/predict", response_model=None)
def predict(body: Body) -> dict[str, Any]:
    outputs = session.run(None, {"x": np.asarray(body.instances, np.float32)})
    return {name: output.tolist() for name, output in zip(names, outputs, strict=False)}


uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
