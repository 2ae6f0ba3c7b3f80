"""The explorer, in headless Chromium."""

import json
import os
import subprocess

import pytest
from playwright.sync_api import Error, expect

from tests import samples
from tests.browser.conftest import KEY, press_in
from tests.conftest import FIXTURES
from tests.processes import serving


def explore(page, server, model):
    page.goto(f"{server.url}/#{model}")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_be_visible()


def answer(server, model, instance):
    return server.predict([instance], f"/v1/models/{model}:predict", gates="full").json()["predictions"][0]


def run_curl(page, folder):
    line, env = page.locator("#curl").text_content(), os.environ | {"HIGHWAY_API_KEY": KEY, "no_proxy": "*"}
    assert KEY not in line
    return json.loads(subprocess.check_output(f"{line} -s", shell=True, env=env, cwd=folder))["predictions"][0]


def test_a_model_with_several_inputs_takes_json(page, server):
    explore(page, server, "text")
    typed = {"input_ids": [5, 9, 7, 3, 3], "attention_mask": [1, 1, 1, 1, 0]}
    page.locator("#editor textarea").fill(json.dumps(typed))
    expected = answer(server, "text", typed)
    expect(page.locator("#classes li").first).to_have_text(f"{expected['label']}{max(expected['probabilities']):.1%}")
    page.locator("#editor textarea").fill('{"input_ids": [5,')
    expect(page.locator("#editor").get_by_role("status")).to_contain_text("Not JSON")


def test_an_image_model_shows_the_apis_values(page, server):
    explore(page, server, "images")
    details, examples = server.get("/v1/models/images").json(), server.get("/v1/models/images/examples").json()
    flat, tall = (answer(server, "images", example["instance"]) for example in examples["examples"][:2])
    expect(page.locator("#facts")).to_contain_text("Runs on cpuVerified against its source")
    expect(page.locator("#label")).to_have_text("flat")
    expect(page.locator("#classes li").first).to_have_text(f"flat{max(flat['probabilities']):.1%}")
    expect(press_in(page, "#gates", "ArrowDown", "ArrowRight", "ArrowRight")).to_have_text(
        f"Layer 1, unit 2: T {flat['gates'][1][2]:.4f}. "
        f"Layer mean {flat['gate_means'][1]:.4f}, usually {details['layers'][1]['mean_gate']:.4f}"
    )
    page.locator("#gates canvas").hover(position={"x": 40, "y": 30})
    expect(page.locator("#gates .tip")).to_have_text(f"Layer 0, unit 0: T {flat['gates'][0][0]:.4f}")

    page.get_by_role("button", name="Pin to compare").click()
    page.get_by_role("button", name="Example 2: tall").press("Enter")
    expect(page.locator("#label")).to_have_text("tall")
    expect(press_in(page, "#gates", "ArrowUp", "Shift+ArrowLeft")).to_contain_text(
        f"Layer 0, unit 0: difference {tall['gates'][0][0] - flat['gates'][0][0]:.4f}"
    )


def test_drawing_uploading_and_a_bad_file(page, server, tmp_path):
    explore(page, server, "images")
    pad = page.locator("#pad").bounding_box()
    page.mouse.move(pad["x"] + 130, pad["y"] + 30)
    page.mouse.down()
    page.mouse.move(pad["x"] + 130, pad["y"] + pad["height"] - 30, steps=4)
    page.mouse.up()
    expect(page.locator("#label")).to_have_text("tall")

    (bad := tmp_path / "bad.png").write_bytes(samples.saved(samples.picture("flat"))[:-40])
    page.locator("input[type=file]").set_input_files(bad)
    expect(page.get_by_role("alert")).to_contain_text("damaged image")
    expect(page.locator("#answer")).to_be_hidden()

    samples.picture("flat").save(good := tmp_path / "it's flat.png")
    page.locator("input[type=file]").set_input_files(good)
    expect(page.locator("#label")).to_have_text("flat")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(press_in(page, "#gates")).to_contain_text(f"T {run_curl(page, tmp_path)['gates'][0][0]:.4f}")


def test_a_table_model_keeps_markup_as_text_on_a_phone_in_the_dark(page, server, tmp_path):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    explore(page, server, "tensor")
    page.get_by_label("Model").select_option("table")
    page.get_by_label("weight").fill("2.5")
    page.get_by_label("<b>colour</b>").select_option("red")
    page.get_by_label("price").fill("")
    expected = answer(server, "table", {"weight": 2.5, "<b>colour</b>": "red", "price": None})
    expect(page.locator("#label")).to_have_text(samples.MARKUP)
    expect(press_in(page, "#gates")).to_contain_text(f"T {expected['gates'][0][0]:.4f}")
    assert run_curl(page, tmp_path) == expected
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_label("weight").fill("2500")
    expect(page.locator("#warnings")).to_contain_text("check its unit")
    page.get_by_label("weight").fill("light")
    expect(page.get_by_role("alert")).to_contain_text('"weight" is "light", which is not a number')


def test_a_wrong_key_is_asked_for_again(page, server):
    page.goto(server.url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    expect(page.get_by_label("API key")).to_be_focused()


def test_a_text_is_shown_with_each_word_shaded_by_its_gate(page, server, tmp_path):
    explore(page, server, "words")
    typed = "my parcel's <img src=x onerror=alert(1)> 👍🏽 שלום"
    page.locator("#editor textarea").fill(typed)
    [expected] = server.predict([typed], "/v1/models/words:predict", gates="positions").json()["predictions"]
    expect(page.locator(".sentence")).to_have_count(2)
    for layer, gates in enumerate(expected["gate_positions"]):
        words = page.locator(".sentence").nth(layer).locator(".token")
        expect(words).to_have_text(expected["tokens"])
        shades = words.evaluate_all("words => words.map(word => Number(word.style.getPropertyValue('--open')))")
        assert shades == pytest.approx([(gate - min(gates)) / (max(gates) - min(gates)) for gate in gates], abs=1e-4)
    assert run_curl(page, tmp_path)["label"] == expected["label"]
    page.locator("#editor textarea").fill("  ")
    expect(page.locator("#nothing")).to_be_visible()

    page.locator("#model").select_option("pieces")
    expect(page.locator(".sentence").first).to_contain_text("[CLS]")
    page.locator("#editor textarea").fill("late again")
    expect(page.locator(".sentence").first).to_have_text("[CLS] late again [SEP]")


@pytest.mark.slow
def test_the_explorer_stays_under_a_prefix_and_only_a_listed_origin_reads_replies(page, server):
    bundle, asked = FIXTURES / "format-1-table/bundle", []
    call = """async ([url, key]) => {
        const reply = await fetch(url, { headers: { "X-API-Key": key, "X-Request-ID": "mine" } });
        return [reply.status, reply.headers.get("X-Request-ID")];
    }"""
    with serving(bundle, api_key=KEY, root_path="/kilns", cors_origins=server.url) as other:
        page.goto(f"{server.url}/v2/health/live")
        for key, status in ((KEY, 200), ("wrong", 401)):
            assert page.evaluate(call, [f"{other.url}/v1/models", key]) == [status, "mine"]
        page.goto(f"{other.url}/v2/health/live")
        with pytest.raises(Error, match="Failed to fetch"):
            page.evaluate(call, [f"{server.url}/v1/models", KEY])

        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{other.url}/kilns")
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#curl")).to_contain_text(f"{other.url}/kilns/v1/models/")
        assert {url.removeprefix(other.url).split("/")[1] for url in asked} == {"kilns"}
