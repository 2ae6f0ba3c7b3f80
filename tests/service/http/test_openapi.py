"""The OpenAPI document of an app from `create_app`."""

import shutil

from fastapi.testclient import TestClient

from highwaynet.service import create_app
from tests.conftest import FIXTURES

PREDICT = "/v1/models/{name}:predict"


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
