import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.conftest import FIXTURES
from tests.support.processes import serving
from tests.support.tools import missing

KEY = "open-sesame"
MODELS = {
    "images": "format-1-conv",
    "pieces": "text-format-2-pretrained",
    "table": "format-1-table",
    "tensor": "format-1",
    "text": "sequences-format-2",
    "words": "text-format-2",
}
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, paths), None)
    if path is None:
        missing("the page tests need Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, NO_NAMES])


@pytest.fixture
def page(browser):
    """Any script error, dialog, or request to another host fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        own = ("http://127.0.0.1:", "file:", "blob:", "data:")
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        yield page
    assert faults == []


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, fixture in MODELS.items():
        shutil.copytree(FIXTURES / fixture / "bundle", folder / name / "1")
    with serving(folder, api_key=KEY) as server:
        server.headers["Authorization"] = f"Bearer {KEY}"
        yield server


def press_in(page, figure, *keys):
    page.locator(f"{figure} canvas").focus()
    for key in keys:
        page.keyboard.press(key)
    return page.locator(f"{figure} .readout")


def explore(page, server, model):
    """Opens a model in the explorer, and waits for the answer to its first input, if it has one."""
    page.goto(f"{server.url}/#{model}")
    expect(page.locator("#key-form:visible, #workspace:visible")).to_be_visible()
    if page.locator("#key-form").is_visible():
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
    expect(page.locator("#workspace")).to_be_visible()
    if page.locator("#examples button, #editor textarea, #editor .form").count():
        expect(page.locator("#answer")).to_be_visible()


def answer(server, model, instance, gates="full"):
    reply = server.predict([instance], f"/v1/models/{model}:predict", gates=gates)
    return reply.json()["predictions"][0]


def draw(page, points):
    pad = page.locator("#pad").bounding_box()
    for index, (x, y) in enumerate(points):
        page.mouse.move(pad["x"] + x * pad["width"], pad["y"] + y * pad["height"])
        if not index:
            page.mouse.down()
    page.mouse.up()


def pixels_of(canvas, mode="L"):
    content = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").split(",")[1])
    return np.asarray(Image.open(io.BytesIO(content)).convert(mode), float)


def expect_answer_for(page, server, model, instance):
    expect(press_in(page, "#gates")).to_contain_text(
        f"T {answer(server, model, instance)['gates'][0][0]:.4f}"
    )
