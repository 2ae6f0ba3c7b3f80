"""The explorer's confidence, and its comparison with a pinned input, in headless Chromium."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from highwaynet.export import export
from tests.browser.conftest import answer, expect_answer_for, explore, pixels_of
from tests.support import zoo
from tests.support.processes import serving

pytestmark = pytest.mark.slow


def pin(page):
    page.get_by_role("button", name="Pin to compare").click()


def test_the_most_changed_layers_are_named_above_the_fold(page, tmp_path):
    deep = zoo.seeded(lambda: zoo.dense(*[zoo.Layer() for _ in range(8)]))
    rows = zoo.rows_for((zoo.FEATURES,))
    export(deep, data=rows, out=tmp_path / "deep")
    first, second = np.asarray(rows[:2], float).round(2).tolist()
    page.set_viewport_size({"width": 1280, "height": 600})
    with serving(tmp_path / "deep") as server:
        explore(page, server, "deep")
        page.locator("#editor textarea").fill(str(first))
        expect_answer_for(page, server, "deep", first)
        pin(page)
        page.locator("#editor textarea").fill(str(second))
        gates = [answer(server, "deep", row)["gates"] for row in (first, second)]
        sizes = np.abs(np.subtract(*gates)).mean(1)
        named = [f"Layer {layer}{sizes[layer]:.4f}" for layer in np.argsort(-sizes)[:5]]
        expect(page.locator("#changed-layers li")).to_have_text(named)
        page.evaluate("scrollTo(0, 0)")
        expect(page.locator("#comparison")).to_be_in_viewport(ratio=1)


def test_both_images_are_shown_with_their_confidence(page, server):
    explore(page, server, "images")
    examples = server.get("/v1/models/images/examples").json()["examples"][:2]
    pin(page)
    page.get_by_role("button", name="Example 2").click()
    for side, example in zip(("#pinned-input", "#current-input"), examples, strict=True):
        expected = answer(server, "images", example["instance"])
        confidence = f"{expected['confidence']:.1%}"
        expect(page.locator(side)).to_contain_text(f"{expected['label']}, {confidence}")
        shown = pixels_of(page.locator(f"{side} canvas"))
        np.testing.assert_array_equal(shown.ravel(), example["instance"])
    expect(page.locator("#confidence")).to_have_text(f"{confidence} confidence")
    page.get_by_role("button", name="Unpin").click()
    expect(page.locator("#comparison")).to_be_hidden()


def ids(*values):
    return json.dumps({"input_ids": values, "attention_mask": [1] * len(values)})


@pytest.mark.parametrize(
    ("model", "typed", "shown"),
    [
        ("words", ["my <b>parcel", "a refund"], ["my <b>parcel", "a refund"]),
        ("text", [ids(5, 9, 7), ids(5, 4, 7)], ["input_ids: [5, 9, 7]", "input_ids: [5, 4, 7]"]),
        ("table", ["2.5", "8"], ["weight: 2.5", "weight: 8"]),
    ],
)
def test_both_typed_inputs_are_shown(model, typed, shown, page, server):
    explore(page, server, model)
    field = page.locator("#editor textarea, #editor input").first
    field.fill(typed[0])
    expect(page.locator("#curl")).to_contain_text(shown[0].split(": ")[-1].replace(", ", ","))
    pin(page)
    field.fill(typed[1])
    expect(page.locator("#pinned-input")).to_contain_text(shown[0])
    expect(page.locator("#current-input")).to_contain_text(shown[1])
    expect(page.locator("#current-input mark")).to_have_count(0 if model == "words" else 1)
