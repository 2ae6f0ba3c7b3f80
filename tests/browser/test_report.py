"""The gate report, in headless Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests import samples, texts
from tests.browser.conftest import press_in
from tests.conftest import FIXTURES
from tests.processes import highway


@pytest.mark.slow
def test_the_report_is_one_file_that_shows_its_json(page, tmp_path):
    (data := tmp_path / "<b>&.csv").write_text(samples.as_csv([*samples.table(50), ["1", "red", "", "", "</script>"]]))
    bundle, report = FIXTURES / "format-1-table/bundle", tmp_path / "report.html"
    found = json.loads(highway("inspect", bundle, "--data", data, "--out", report, "--json").stdout)
    page.goto(report.as_uri())
    expect(page.locator("#warnings")).to_contain_text('such as "</script>"')
    for figure, key in (
        ("bias", "gate_bias"),
        ("mean", "mean_gate"),
        ("sample", "sample_gates"),
        ("outputs", "sample_outputs"),
    ):
        expect(press_in(page, f"#{figure}", "ArrowDown")).to_contain_text(f" {found['layers'][1][key][0]:.4f}")
    page.get_by_label("Class", exact=True).select_option(index=1)
    expect(press_in(page, "#routing")).to_contain_text(f" {found['classes'][1]['routing'][0][0]:.4f}")
    expect(page.locator("#class")).to_contain_text(samples.MARKUP)
    lesion = found["layers"][2]["lesion"]
    expect(page.locator("#layers tr").last).to_contain_text(f"{lesion['loss']:.4f}{lesion['accuracy']:.2%}")
    assert page.locator("img, b").count() == 0


@pytest.mark.slow
def test_the_report_lists_the_words_that_open_and_shut_each_layer(page, server, tmp_path):
    rows = [(" \u200b", "login"), *texts.tickets(40), ("</script><b>", "login")]
    data, report = texts.write_tickets(tmp_path / "t.csv", rows), tmp_path / "report.html"
    done = highway("inspect", FIXTURES / "text-format-2/bundle", "--data", data, "--out", report, "--json")
    served = server.predict([body for body, _ in rows[1:]], "/v1/models/words:predict", gates="positions").json()
    page.goto(report.as_uri())
    expect(page.locator("#warnings")).to_have_text("left out 1 with no text")
    for index, layer in enumerate(json.loads(done.stdout)["layers"]):
        gates = {}  # A word's gate does not depend on its neighbours.
        for each in served["predictions"]:
            gates |= zip(each["tokens"], each["gate_positions"][index], strict=True)
        ranked = sorted(gates, key=gates.get)
        assert [word["token"] for word in layer["shutting_words"]] == ranked[:12]
        assert layer["opening_words"][0]["gate"] == pytest.approx(gates[ranked[-1]], abs=1e-5)
        expect(page.locator("#words dl").nth(index).locator("bdi")).to_have_text(ranked[::-1][:12] + ranked[:12])
