"""The OpenAPI document of an app from `create_app`."""

import math
import shutil

import pytest
from fastapi.testclient import TestClient

from highwaynet.service import create_app
from tests.conftest import FIXTURES

PREDICT = "/v1/models/{name}:predict"
INFER = "/v2/models/{name}/infer"
JSON = "application/json"


def bodies(document):
    return document["paths"][PREDICT]["post"]["requestBody"]["content"]


def test_a_program_gets_the_document_that_is_served_without_a_key():
    for key, has_example in ((None, True), ("secret", False)):
        app = create_app(FIXTURES / "format-2/bundle", device="cpu", api_key=key)
        with TestClient(app) as client:
            assert app.openapi() == client.get("/openapi.json").json()
            assert ("example" in bodies(app.openapi())["application/json"]) == has_example


def test_a_chosen_model_is_not_said_to_take_the_images_that_the_default_takes(tmp_path):
    for name, fixture in (("images", "format-1-conv"), ("table", "format-1-table")):
        shutil.copytree(FIXTURES / fixture / "bundle", tmp_path / name / "1")
    with TestClient(create_app(tmp_path, device="cpu", default_model="images")) as client:
        assert "image/png" in bodies(client.get("/openapi.json").json())
        assert list(bodies(client.get("/openapi.json?model=table").json())) == ["application/json"]


@pytest.mark.parametrize(
    "fixture", ["format-1-conv", "format-1-table", "format-3", "text-format-2", "tagger-format-3"]
)
def test_an_example_reply_has_what_the_real_one_has(fixture):
    with TestClient(create_app(FIXTURES / fixture / "bundle", device="cpu", name="m")) as client:
        paths = client.get("/openapi.json").json()["paths"]

        def example_and_real_reply(path):
            operation = paths[path]["post"]
            body = operation["requestBody"]["content"][JSON]["example"]
            example = operation["responses"]["200"]["content"][JSON]["example"]
            return example, client.post(path.format(name="m"), json=body).json()

        example, real = example_and_real_reply(PREDICT)
        assert list(example) == list(real)
        assert field_types(example["predictions"][0]) == field_types(real["predictions"][0])

        example, real = example_and_real_reply(INFER)
        assert list(example) == list(real)
        for shown, given in zip(example["outputs"], real["outputs"], strict=True):
            assert (shown["name"], shown["datatype"]) == (given["name"], given["datatype"])
            assert len(shown["shape"]) == len(given["shape"])
            assert len(shown["data"]) == math.prod(shown["shape"])


def field_types(prediction):
    return {name: type(value) for name, value in prediction.items()}
