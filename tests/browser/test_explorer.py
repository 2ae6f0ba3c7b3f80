"""The explorer's editors and answers, in headless Chromium."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from playwright.sync_api import expect
from scipy import ndimage

from highwaynet.export import export
from tests.browser.conftest import (
    KEY,
    answer,
    draw,
    expect_answer_for,
    explore,
    pixels_of,
    press_in,
)
from tests.conftest import FIXTURES
from tests.support import samples, zoo
from tests.support.processes import serving

SEVEN = [(0, 0), (0.7, 0), (0.25, 1)]


@pytest.fixture(scope="module")
def pictures(digits, tmp_path_factory):
    """A server of image models that were exported by this release."""
    folder = tmp_path_factory.mktemp("pictures")
    digits.copy_to(folder / "digits" / "1")
    export(FIXTURES / "format-1-conv/checkpoint.safetensors", out=folder / "bars", examples=2)
    large = zoo.seeded(lambda: torch.nn.Sequential(Pooled(), zoo.dense(zoo.Layer())))
    export(
        large,
        data=np.random.default_rng(0).random((4, 3, 72, 72), np.float32),
        out=folder / "large",
        examples=1,
    )
    with serving(folder, api_key=KEY) as server:
        server.headers["Authorization"] = f"Bearer {KEY}"
        yield server


class Pooled(torch.nn.Module):
    def forward(self, x):
        return x.mean((1, 2))[:, : zoo.FEATURES]


def run_curl(page, folder):
    """The shell reads the line as it would a pasted one."""
    line = page.locator("#curl").text_content()
    env = os.environ | {"HIGHWAY_API_KEY": KEY, "no_proxy": "*"}
    assert KEY not in line
    expect(page.locator("#curl-note")).to_contain_text("Set HIGHWAY_API_KEY")
    reply = subprocess.check_output("sh", input=f"{line} -s".encode(), env=env, cwd=folder)
    return json.loads(reply)["predictions"][0]


def test_a_model_with_several_inputs_takes_json(page, server):
    explore(page, server, "text")
    typed = {"input_ids": [5, 9, 7, 3, 3], "attention_mask": [1, 1, 1, 1, 0]}
    page.locator("#editor textarea").fill(json.dumps(typed))
    expected = answer(server, "text", typed)
    expect(page.locator("#classes li").first).to_have_text(
        f"{expected['label']}{max(expected['probabilities']):.1%}"
    )
    page.locator("#editor textarea").fill('{"input_ids": [5,')
    expect(page.locator("#editor").get_by_role("status")).to_contain_text("Not JSON")


def test_an_image_model_shows_the_apis_values(page, server):
    explore(page, server, "images")
    details = server.get("/v1/models/images").json()
    examples = server.get("/v1/models/images/examples").json()["examples"]
    flat, tall = (answer(server, "images", example["instance"]) for example in examples[:2])
    expect(page.locator("#facts")).to_contain_text("Runs on cpuVerified against its source")
    expect(page.locator("#label")).to_have_text("flat")
    expect(page.locator("#classes li").first).to_have_text(f"flat{max(flat['probabilities']):.1%}")
    expect(press_in(page, "#gates", "ArrowDown", "ArrowRight", "ArrowRight")).to_have_text(
        f"Layer 1, unit 2: T {flat['gates'][1][2]:.4f}. "
        f"Layer mean {flat['gate_means'][1]:.4f}, usually {details['layers'][1]['mean_gate']:.4f}"
    )
    page.locator("#gates canvas").hover(position={"x": 40, "y": 30})
    expect(page.locator("#gates .tip")).to_have_text(
        f"Layer 0, unit 0: T {flat['gates'][0][0]:.4f}"
    )

    page.get_by_role("button", name="Pin to compare").click()
    page.get_by_role("button", name="Example 2: tall").press("Enter")
    expect(page.locator("#label")).to_have_text("tall")
    expect(press_in(page, "#gates", "ArrowUp", "Shift+ArrowLeft")).to_contain_text(
        f"Layer 0, unit 0: difference {tall['gates'][0][0] - flat['gates'][0][0]:.4f}"
    )


def test_drawing_uploading_and_a_bad_file(page, server, tmp_path):
    explore(page, server, "images")
    draw(page, [(0.46, 0.16), (0.46, 0.84)])
    expect(page.locator("#label")).to_have_text("tall")

    for name, content, cause in (
        ("cut.png", samples.saved(samples.picture("flat"))[:-40], "is a damaged image"),
        ("empty.png", b"", "is not a PNG"),
        ("request.png", json.dumps({"instances": [[0] * 96]}).encode(), "is not a PNG"),
    ):
        (tmp_path / name).write_bytes(content)
        page.locator("input[type=file]").set_input_files(tmp_path / name)
        expect(page.locator("#editor").get_by_role("alert")).to_contain_text(f'"{name}" {cause}')
        expect(page.locator("#answer")).to_be_hidden()

    samples.picture("flat").save(good := tmp_path / "it's flat.png")
    page.locator("input[type=file]").set_input_files(good)
    expect(page.locator("#label")).to_have_text("flat")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(press_in(page, "#gates")).to_contain_text(
        f"T {run_curl(page, tmp_path)['gates'][0][0]:.4f}"
    )


@pytest.mark.slow
def test_an_upload_outlasts_its_file(page, server, tmp_path):
    explore(page, server, "images")
    samples.picture("tall").save(path := tmp_path / "p.png")
    page.locator("input[type=file]").set_input_files(path)
    expect(page.locator("#label")).to_have_text("tall")
    for change in (samples.picture("flat").save, os.remove):
        change(path)
        with page.expect_response("**/v1/models/images:predict?gates=full") as sent:
            page.evaluate("dispatchEvent(new Event('focus'))")
        assert sent.value.json()["predictions"][0]["label"] == "tall"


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


def test_a_text_is_shown_with_each_word_shaded_by_its_gate(page, server, tmp_path):
    explore(page, server, "words")
    typed = "my parcel's <img src=x onerror=alert(1)> 👍🏽 שלום"
    page.locator("#editor textarea").fill(typed)
    expected = answer(server, "words", typed, gates="positions")
    expect(page.locator(".sentence")).to_have_count(2)
    for layer, gates in enumerate(expected["gate_positions"]):
        words = page.locator(".sentence").nth(layer).locator(".token")
        expect(words).to_have_text(expected["tokens"])
        shades = words.evaluate_all(
            "words => words.map(word => Number(word.style.getPropertyValue('--open')))"
        )
        assert shades == pytest.approx(
            [(gate - min(gates)) / (max(gates) - min(gates)) for gate in gates], abs=1e-4
        )
    assert run_curl(page, tmp_path)["label"] == expected["label"]
    page.locator("#editor textarea").fill("  ")
    expect(page.locator("#nothing")).to_be_visible()

    page.locator("#model").select_option("pieces")
    expect(page.locator(".sentence").first).to_contain_text("[CLS]")
    page.locator("#editor textarea").fill("late again")
    expect(page.locator(".sentence").first).to_have_text("[CLS]late again[SEP]")


def test_the_bars_beside_a_pinned_input_show_how_much_each_layer_changed(page, server):
    explore(page, server, "tensor")
    width = len(page.locator("#editor textarea").input_value().split())
    rows = np.random.default_rng(0).uniform(0, 16, (2, width)).round().tolist()
    page.locator("#editor textarea").fill(str(rows[0]))
    expect_answer_for(page, server, "tensor", rows[0])
    page.get_by_role("button", name="Pin to compare").click()
    page.locator("#editor textarea").fill(str(rows[1]))
    change = np.subtract(*(answer(server, "tensor", row)["gates"][0] for row in rows))
    assert np.abs(change).mean() > 1.2 * abs(change.mean())
    expect(press_in(page, "#gates")).to_contain_text(f"Mean change {np.abs(change).mean():.4f}")


@pytest.mark.slow
def test_an_error_is_at_its_field_in_the_pages_words(page, server):
    explore(page, server, "table")
    page.get_by_label("weight").fill("2500")
    expect(page.locator("#warnings")).to_contain_text('"weight" is 2500')
    expect(page.locator("#warnings")).not_to_contain_text("instances")
    for typed in ("light", "0x10", "instances[0]"):
        page.get_by_label("weight").fill(typed)
        beside = page.locator("label:has([aria-invalid]) + [role=alert]")
        expect(beside).to_have_text(f'"weight" is "{typed}", which is not a number')
        expect(page.get_by_label("weight")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("weight").fill("1,234")
    expect(beside).to_contain_text("type it with no separator for thousands")
    page.get_by_label("weight").fill("2")
    expect(page.locator("[aria-invalid], #editor [role=alert]")).to_have_count(0)

    for model, title, typed, start in (
        ("tensor", "Type a row", "1 2 x 4", 'Value 3 is "x"'),
        ("tensor", "Type a row", "1 2", "The row has 2 values"),
        ("text", "as JSON", '{"input_ids": [-4], "attention_mask": [1]}', "input_ids[0] is -4"),
        ("words", "Type a text", "\u200b", "The text is"),
    ):
        page.get_by_label("Model").select_option(model)
        expect(page.locator("#editor-title")).to_contain_text(title)
        page.locator("#editor textarea").fill(typed)
        expect(beside).to_contain_text(start)
        expect(beside).not_to_contain_text("instances")


def test_the_prediction_stays_in_view_on_a_phone_and_the_pad_stays_still(page, server):
    page.set_viewport_size({"width": 360, "height": 480})
    explore(page, server, "images")
    page.get_by_role("button", name="Example 2: tall").click()
    expect(page.locator("#label")).to_have_text("tall")
    for part in ("#editor-title", "#pad", "#examples"):
        page.locator(part).evaluate("part => part.scrollIntoView({block: 'end'})")
        expect(page.locator("#label")).to_be_in_viewport(ratio=1)

    place = "pad => pad.getBoundingClientRect().top + scrollY"
    with_answer = page.locator("#pad").evaluate(place)
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#nothing")).to_be_in_viewport()
    assert page.locator("#pad").evaluate(place) == with_answer


@pytest.mark.slow
def test_a_phone_has_room_for_the_names_of_the_classes(page, net, tmp_path):
    labels = ["card_arrival", "card_linking", "card_delivery"]
    export(net.module, data=zoo.rows_for((2, 3)), labels=labels, out=tmp_path / "cards")
    page.set_viewport_size({"width": 390, "height": 844})
    with serving(tmp_path) as server:
        explore(page, server, "cards")
        for label in labels:
            name = page.locator("#classes").get_by_text(label)
            assert name.evaluate("name => name.scrollWidth <= name.clientWidth")


@pytest.mark.slow
def test_a_drawing_is_framed_as_the_training_images_are(page, pictures):
    explore(page, pictures, "digits")
    sent = []
    for left, top, size in ((0.1, 0.1, 0.8), (0.7, 0.05, 0.25), (0.05, 0.6, 0.3)):
        page.get_by_role("button", name="Clear").click()
        draw(page, [(left + size * x, top + size * y) for x, y in SEVEN])
        sent.append(pixels_of(page.locator("#sent canvas")))
        expect_answer_for(page, pictures, "digits", sent[-1].tolist())
        expect(page.locator("#label")).to_have_text("7")
    np.testing.assert_allclose(sent[1:], [sent[0]] * 2, atol=40)
    assert sent[0][[0, -1]].max(1).min() > 64  # These digits reach the top and the bottom.
    assert ndimage.center_of_mass(sent[0])[1] == pytest.approx(3.5, abs=0.2)


@pytest.mark.slow
def test_a_line_off_the_pad_and_a_right_click_add_no_ink(page, pictures):
    explore(page, pictures, "digits")
    draw(page, [(0.2, 0.3), (0.6, 0.3), (0.6, 1)])
    expected = pixels_of(page.locator("#sent canvas"))
    page.get_by_role("button", name="Clear").click()
    draw(page, [(0.2, 0.3), (0.6, 0.3), (0.6, 1.9)])
    page.locator("#pad").click(button="right", position={"x": 5, "y": 5})
    np.testing.assert_allclose(pixels_of(page.locator("#sent canvas")), expected, atol=20)


@pytest.mark.slow
@pytest.mark.parametrize("ground", ["white", "transparent"])
def test_an_unframed_dark_digit_is_pointed_out_and_can_be_inverted(
    page, pictures, digits, ground, tmp_path
):
    ink = Image.fromarray(digits.x[0].astype(np.uint8))
    dark = (
        ImageOps.invert(ink)
        if ground == "white"
        else Image.merge("LA", [Image.new("L", ink.size), ink])
    )
    dark.save(tmp_path / "dark.png")
    explore(page, pictures, "digits")
    page.locator("input[type=file]").set_input_files(tmp_path / "dark.png")
    page.get_by_role("button", name="Frame", pressed=True).click()
    if ground == "white":
        expect(page.locator("#warnings")).to_contain_text("This input is unusual")
        expect(page.get_by_text("the other way round, invert it")).to_be_visible()
    else:
        expect(page.get_by_role("alert")).to_contain_text("black background; invert it")
    page.get_by_role("button", name="Invert").click()
    expect(page.locator("#answer")).to_be_visible()
    expect(page.locator("#unusual")).to_be_hidden()
    expect(page.locator("#label")).to_have_text(str(digits.y[0]))
    expect_answer_for(page, pictures, "digits", digits.x[0].tolist())
    assert run_curl(page, tmp_path)["label"] == str(digits.y[0])


@pytest.mark.slow
def test_an_images_gates_are_mapped_over_it(page, pictures):
    explore(page, pictures, "bars")
    instance = pictures.get("/v1/models/bars/examples").json()["examples"][0]["instance"]
    expected = answer(pictures, "bars", instance, gates="positions")
    expect(page.locator(".map")).to_have_count(len(expected["gate_positions"]))
    for layer, grid in enumerate(map(np.array, expected["gate_positions"])):
        under, over = (
            pixels_of(page.locator(".map").nth(layer).locator("canvas").nth(n)) for n in (0, 1)
        )
        np.testing.assert_array_equal(under.ravel(), instance)
        assert over.shape == grid.shape and np.corrcoef(over.ravel(), grid.ravel())[0, 1] > 0.98
        expect(page.locator("#maps figcaption").nth(layer)).to_contain_text(
            f"{grid.min():.3f} to {grid.max():.3f}"
        )


@pytest.mark.slow
def test_the_curl_line_gives_the_pages_answer_for_every_kind_of_input(
    page, server, pictures, tmp_path
):
    def check():
        expect(press_in(page, "#gates")).to_contain_text(
            f"T {run_curl(page, tmp_path)['gates'][0][0]:.4f}"
        )

    awkward = """it's "so" $HOME `id` \\n ! %s é"""
    for model in ("tensor", "text", "images", "words", "table"):
        page.goto("about:blank")
        explore(page, server, model)
        if model == "words":
            page.locator("#editor textarea").fill(awkward)
            expect(page.locator("#curl")).to_contain_text("HOME")
        if model == "table":
            page.locator("#editor select").first.evaluate(
                "(menu, text) => menu.add(new Option(text))", awkward
            )
            page.locator("#editor select").first.select_option(awkward)
            expect(page.locator("#warnings")).to_contain_text(awkward)
        check()
    explore(page, pictures, "large")
    assert len(page.locator("#curl").text_content()) > 2**17  # More than one argument may hold.
    check()


@pytest.mark.slow
def test_a_long_id_is_sent_with_every_digit(page, tmp_path):
    (tmp_path / "rows.csv").write_text(samples.as_csv([[10**15 + n] for n in range(4)], ["user"]))
    hashed = zoo.Apply(lambda x: x[:, 0] % 97)
    module = zoo.seeded(
        lambda: torch.nn.Sequential(hashed, torch.nn.Embedding(97, zoo.WIDTH), zoo.Layer())
    )
    with serving(export(module, out=tmp_path / "m", data=tmp_path / "rows.csv").path) as server:
        explore(page, server, "m")
        page.get_by_label("user").fill(str(2**60 + 1))
        expect_answer_for(page, server, "m", [2**60 + 1])


@pytest.mark.slow
def test_an_export_with_no_real_rows_shows_no_usual_figures(page, tmp_path):
    checkpoint = shutil.copy(FIXTURES / "format-3/checkpoint.safetensors", tmp_path)
    export(checkpoint, out=tmp_path / "m")
    with serving(tmp_path / "m") as server:
        explore(page, server, "m")
        expect(page.locator("#facts")).to_contain_text("against its source on made-up rows")
        expect(press_in(page, "#gates", "ArrowRight")).to_contain_text("Layer mean")
        expect(page.locator("#workspace")).not_to_contain_text("usual means")
        expect(page.locator("#workspace")).not_to_contain_text("usually")


def test_a_tagger_shows_each_words_tag(page, tagger):
    with serving(tagger) as server:
        explore(page, server, "tagger")
        typed = "Anna lives in <b>Paris"
        page.locator("#editor textarea").fill(typed)
        expected = answer(server, "tagger", typed)
        expect(page.locator("#tags .word")).to_have_text(
            ["Anna", "lives", "in", "<", "b", ">", "Paris"]
        )
        expect(page.locator("#tags .tag")).to_have_text(expected["labels"])
        expect(page.locator("#tags li").first).to_contain_text(f"{expected['confidence'][0]:.1%}")
        expect(page.locator(".sentence")).to_have_count(2)
        expect(page.locator("#label, #confidence, #classes").locator("visible=true")).to_have_count(
            0
        )

        page.get_by_role("button", name="Pin to compare").click()
        page.locator("#editor textarea").fill("Bob")
        expect(page.locator("#tags .word")).to_have_text(["Bob"])
        expect(page.locator("#gates-note")).to_contain_text("for the pinned input, and blue")
