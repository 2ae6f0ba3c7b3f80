"""The API page at /docs. The `page` fixture fails a test that asks another host for anything."""

import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvicorn
from fastapi import Depends
from fastapi.security import OAuth2PasswordBearer
from playwright.sync_api import expect

from highwaynet.service import create_app
from tests.browser.conftest import KEY, MODELS
from tests.conftest import FIXTURES
from tests.support import samples
from tests.support.processes import serving

pytestmark = pytest.mark.slow

PREDICT, INFER = "/v1/models/{name}:predict", "/v2/models/{name}/infer"
PREDICT_VERSION = "/v1/models/{name}/versions/{version}:predict"
INFER_VERSION = "/v2/models/{name}/versions/{version}/infer"
NAMES = list(MODELS)


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    """Two models, of which the second is the default, and no key."""
    folder = tmp_path_factory.mktemp("models")
    for name, fixture in (("table", "format-1-table"), ("tensor", "format-2")):
        shutil.copytree(FIXTURES / fixture / "bundle", folder / name / "1")
    with serving(folder, default_model="tensor", root_path="/kilns") as server:
        yield server


def authorize(page, key=KEY):
    page.get_by_role("button", name="Authorize", exact=True).click()
    dialog = page.locator(".modal-ux")
    dialog.locator("input").fill(key)
    dialog.locator("button.authorize").click()
    dialog.locator("button.btn-done").click()


def choose(page, model):
    with page.expect_response(f"**/openapi.json?model={model}"):
        page.get_by_label("Examples for the model").select_option(model)


def listed_paths(page):
    expect(page.locator(".opblock").first).to_be_visible()
    return page.locator("[data-path]").evaluate_all("nodes => nodes.map(node => node.dataset.path)")


def try_out(page, path):
    operation = page.locator(f'.opblock:has([data-path="{path}"])')
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    return operation


def name_field(operation):
    return operation.locator('[data-param-name="name"] input')


def execute(operation):
    """Returns the reply's JSON, which must have come with 200."""
    with operation.page.expect_response(lambda reply: "openapi.json" not in reply.url) as sent:
        operation.get_by_role("button", name="Execute").click()
    assert sent.value.status == 200, sent.value.text()
    status = operation.locator(".live-responses-table tbody .response-col_status")
    expect(status).to_have_text("200")
    return json.loads(sent.value.body()) if "json" in sent.value.headers["content-type"] else None


def expect_label(operation, label):
    """Reads it from the page, since Chromium keeps no reply to a request that held a file."""
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text(f'"label": "{label}"')


def test_the_page_shows_nothing_of_the_models_until_it_has_the_key(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.get_by_role("status")).to_contain_text("Press Authorize and enter the API key")
    operation = try_out(page, PREDICT)
    expect(name_field(operation)).to_have_value("")
    authorize(page)
    expect(name_field(operation)).to_have_value("images")
    assert execute(operation)["model"] == "images"
    expect(page.locator("#model option")).to_have_text(NAMES)
    assert "/predict" not in listed_paths(page)  # There is no default model.


def test_a_wrong_key_is_called_wrong_and_logging_out_takes_the_examples_away(page, server):
    page.goto(f"{server.url}/docs")
    operation = try_out(page, PREDICT)
    for key, notice, name in ((KEY, "", "images"), ("guess", "That is not the API key", "")):
        authorize(page, key)
        expect(page.locator("#notice")).to_contain_text(notice)
        expect(name_field(operation)).to_have_value(name)
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.get_by_role("button", name="Remove authorization").click()
        page.locator(".modal-ux button.btn-done").click()
        expect(page.locator("#notice")).to_contain_text("enter the API key")
        expect(name_field(operation)).to_have_value("")
        expect(page.locator("#model option")).to_have_count(0)


@pytest.mark.parametrize("path", [PREDICT, PREDICT_VERSION, INFER, INFER_VERSION])
def test_an_open_example_follows_the_chosen_model_and_runs(path, page, server):
    page.goto(f"{server.url}/docs")
    authorize(page)
    operation = try_out(page, path)
    for model in [*NAMES[1:], *NAMES[:2]]:
        choose(page, model)
        expect(name_field(operation)).to_have_value(model)
        reply = execute(operation)
        assert reply.get("model", reply.get("model_name")) == model
        name_field(operation).fill("typed")  # Neither edit may outlast its model's turn.
        operation.locator("textarea").fill("{}")


@pytest.mark.parametrize("setup", ["one model", "a key and no default", "a prefix and a default"])
def test_every_listed_route_runs_as_it_stands(setup, page, request):
    if setup == "one model":
        with serving(FIXTURES / "format-2/bundle") as server:
            page.goto(f"{server.url}/docs")
            paths = run_every_route(page)
    elif setup == "a key and no default":
        page.goto(f"{request.getfixturevalue('server').url}/docs")
        authorize(page)
        expect(page.locator("#model")).to_be_visible()
        paths = run_every_route(page)
    else:
        page.goto(f"{request.getfixturevalue('prefixed').url}/kilns/docs")
        paths = run_every_route(page)
    assert {
        PREDICT,
        INFER,
        "/v1/models/{name}",
        "/v2/models/{name}/versions/{version}/ready",
    } < set(paths)
    assert ("/predict" in paths) == (setup != "a key and no default")


def run_every_route(page):
    for path in (paths := listed_paths(page)):
        execute(operation := try_out(page, path))
        operation.locator(".opblock-summary-control").click()
    return paths


def test_under_a_prefix_the_default_models_example_stays_its_own(page, prefixed):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{prefixed.url}/kilns/docs")
    choose(page, "table")
    assert execute(try_out(page, "/predict"))["model"] == "tensor"
    fetched = [url for url in asked if url.startswith("http")]
    assert all(url.startswith(f"{prefixed.url}/kilns/") for url in fetched)


def test_the_gates_menu_changes_the_reply(page, prefixed):
    page.goto(f"{prefixed.url}/kilns/docs")
    operation = try_out(page, "/predict")
    for gates, fields in (("none", set()), ("full", {"gate_means", "gates"})):
        operation.locator('[data-param-name="gates"] select').select_option(gates)
        [prediction] = execute(operation)["predictions"]
        assert {field for field in prediction if field.startswith("gate")} == fields


def test_an_example_the_size_of_a_photograph_is_shown_and_sent(page, prefixed):
    document = prefixed.get("/openapi.json").json()
    example = {"instances": [[0.5, -1] * (3 * 224 * 112)]}
    content = document["paths"]["/predict"]["post"]["requestBody"]["content"]
    content["application/json"]["example"] = example
    page.route("**/openapi.json", lambda route: route.fulfill(json=document))
    page.goto(f"{prefixed.url}/kilns/docs")
    with page.expect_request("**/predict") as sent:
        try_out(page, "/predict").get_by_role("button", name="Execute").click()
    assert sent.value.post_data_json == example


def test_the_page_follows_the_swagger_settings_of_a_program_that_runs_the_app(page):
    app = create_app(FIXTURES / "format-2/bundle", device="cpu", api_key=KEY)
    app.swagger_ui_parameters = {"filter": "Open Inference"}
    app.swagger_ui_init_oauth = {"clientId": "kilns"}
    app.get("/mine", dependencies=[Depends(OAuth2PasswordBearer("token"))])(lambda: "mine")
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        pool.submit(server.run, [listener])
        try:
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/docs")
            paths = listed_paths(page)
            assert (INFER in paths, PREDICT in paths) == (True, False)
            page.get_by_role("button", name="Authorize", exact=True).click()
            expect(page.get_by_label("client_id")).to_have_value("kilns")
        finally:
            server.should_exit = True


@pytest.mark.parametrize("edits_first", [False, True], ids=["as it stands", "edited"])
@pytest.mark.parametrize("media_type", ["image/png", "multipart/form-data"])
def test_each_type_of_body_starts_afresh(media_type, edits_first, page, server, tmp_path):
    page.goto(f"{server.url}/docs")
    authorize(page)
    operation = try_out(page, PREDICT)
    editor = operation.locator("textarea")
    expect(editor).to_have_value(re.compile("instances"))
    example = editor.input_value()
    if edits_first:
        editor.fill("{}")
    types = operation.get_by_label("Request content type")
    for kind in ("flat", "tall"):
        types.select_option(media_type)
        samples.picture(kind).save(tmp_path / f"{kind}.png")
        operation.locator("input[type=file]").set_input_files(tmp_path / f"{kind}.png")
        expect_label(operation, kind)

        types.select_option("application/json")
        expect(editor).to_have_value(example)
        with page.expect_request("**/images:predict*") as sent:
            execute(operation)
        assert sent.value.post_data_json == json.loads(example)


def test_a_file_that_is_still_shown_is_still_sent(page, server, tmp_path):
    page.goto(f"{server.url}/docs")
    authorize(page)
    operation = try_out(page, PREDICT)
    types = operation.get_by_label("Request content type")
    types.select_option("image/png")
    samples.picture("tall").save(tmp_path / "tall.jpg")
    operation.locator("input[type=file]").set_input_files(tmp_path / "tall.jpg")
    types.select_option("image/jpeg")
    expect(operation.locator("input[type=file]")).to_have_value(re.compile("tall.jpg"))
    expect_label(operation, "tall")


def test_a_reload_keeps_the_chosen_model(page, prefixed):
    page.goto(f"{prefixed.url}/kilns/docs")
    choose(page, "table")
    try_out(page, INFER)  # This changes the address too.
    page.reload()
    expect(page.get_by_label("Examples for the model")).to_have_value("table")
    assert execute(try_out(page, PREDICT))["model"] == "table"


def test_the_example_reply_has_a_prediction_like_the_real_one(page, prefixed):
    page.goto(f"{prefixed.url}/kilns/docs")
    operation = try_out(page, "/predict")
    shown = json.loads(operation.locator('[data-code="200"] .example').text_content())
    [example] = shown["predictions"]
    [real] = execute(operation)["predictions"]
    assert list(example) == list(real)
    assert example["label"] == real["label"]


@pytest.mark.parametrize("path", [PREDICT, INFER])
def test_the_example_reply_is_not_passed_off_as_the_example_texts_answer(page, server, path):
    page.goto(f"{server.url}/docs?model=words")
    authorize(page)
    expect(page.get_by_label("Examples for the model")).to_have_value("words")
    reply = try_out(page, path).locator('[data-code="200"]')
    expect(reply).to_contain_text("not the answer to the example request")
    expect(reply.locator(".example")).to_contain_text('"words"')


def test_the_address_may_end_in_a_slash(page, prefixed, server):
    page.goto(f"{prefixed.url}/kilns/docs/?model=table")
    expect(page).to_have_url(f"{prefixed.url}/kilns/docs?model=table")
    expect(page.get_by_label("Examples for the model")).to_have_value("table")
    page.goto(f"{server.url}/docs/")
    expect(page.get_by_role("status")).to_contain_text("Press Authorize")
