"""The report's charts of layers and units, on a phone and on paper too."""

import io
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.analysis.test_inspection import inspected_table
from tests.browser.conftest import press_in
from tests.browser.test_report import PHONE, open_report, position_on
from tests.support import samples
from tests.support.tools import missing

pytestmark = pytest.mark.slow

WIDTH = 1024
SHUT_UNITS = list(range(5, WIDTH, 21))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return inspected_table(tmp_path_factory.mktemp("table"), samples.table(60))


def count_stripes(locator):
    """Returns how many runs of one colour differ from the commonest, along a chart's middle."""
    image = Image.open(io.BytesIO(locator.screenshot())).convert("L")
    shades = np.array(image)[image.height * 2 // 3]
    is_marked = abs(shades - np.median(shades)) > 40
    return int((np.diff(is_marked.astype(int), prepend=0) == 1).sum())


def test_every_shut_unit_of_a_wide_layer_shows_on_a_phone(page, found, tmp_path):
    gates = [0.0 if unit in SHUT_UNITS else 1.0 for unit in range(WIDTH)]
    update = {"mean_gate": gates, "shut_units": SHUT_UNITS, "saturated_units": []}
    layers = [found.layers[0].model_copy(update=update)]
    page.set_viewport_size(PHONE)
    open_report(page, found.model_copy(update={"layers": layers, "ranking": [0]}), tmp_path)

    assert count_stripes(page.locator("#idle .area")) == len(SHUT_UNITS) == 49
    dark_pixels = page.locator("#mean canvas").evaluate(
        """canvas => {
          const { data } = canvas.getContext("2d").getImageData(30, 40, canvas.width - 30, 1);
          return data.filter((value, at) => at % 4 === 0 && value < 128).length;
        }"""
    )
    assert dark_pixels == 49
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_text("List them").click()
    expect(page.locator("#idle li")).to_have_text(f"Layer 0, shut: {str(SHUT_UNITS)[1:-1]}")


def test_a_lesion_that_lowers_the_loss_has_a_bar_below_zero(page, found, tmp_path):
    changes = [0.28, -0.12, 0.05]
    layers = []
    for layer, change in zip(found.layers, changes, strict=True):
        lesion = layer.lesion.model_copy(update={"loss": 1 + change})
        layers.append(layer.model_copy(update={"lesion": lesion}))
    intact = found.intact.model_copy(update={"loss": 1})
    open_report(page, found.model_copy(update={"layers": layers, "intact": intact}), tmp_path)

    chart = "#loss-changes"
    ticks = ["-0.2", "-0.1", "0.0", "+0.1", "+0.2", "+0.3"]
    expect(page.locator(f"{chart} .y-tick")).to_have_text(ticks)
    expect(page.locator(f"{chart} .x-tick")).to_have_text(["0", "1", "2"])
    for layer, change in enumerate(changes):
        box = page.get_by_title(f"Layer {layer}: {change:+.4f}").bounding_box()
        ends = sorted(position_on(page, chart, "y", value) for value in (0, change))
        assert [box["y"], box["y"] + box["height"]] == pytest.approx(ends, abs=1.5)
        middle = position_on(page, chart, "x", layer)
        assert box["x"] + box["width"] / 2 == pytest.approx(middle, abs=1.5)


def test_a_phone_has_every_class_of_routing_and_every_tick(page, found, tmp_path):
    page.set_viewport_size(PHONE)
    open_report(page, found, tmp_path)
    pictures = page.locator("#all-classes button")
    expect(pictures).to_have_text([f"{one.label} ({one.rows} rows)" for one in found.classes])
    drawn = {picture.locator("canvas").evaluate("c => c.toDataURL()") for picture in pictures.all()}
    assert len(drawn) == 3
    pictures.last.click()
    expect(press_in(page, "#routing")).to_contain_text(f" {found.classes[2].routing[0][0]:.4f}")

    expect(page.locator("#mean .ticks :visible")).to_have_text(["0", "0.06", "0.25", "0.56", "1"])
    expect(page.locator("#routing .ticks :visible")).to_have_count(5)


def test_a_pdf_has_every_class_of_routing_and_every_tick(page, found, tmp_path):
    if not shutil.which("pdftotext"):
        missing("reading a PDF needs poppler-utils")
    classes = [found.classes[0].model_copy(update={"label": f"kind-{n}"}) for n in range(77)]
    open_report(page, found.model_copy(update={"classes": classes}), tmp_path)
    page.pdf(path=tmp_path / "r.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "r.pdf", "-"], text=True)
    words = " ".join(text.split())
    assert [one.label for one in classes if f"{one.label} (" not in words] == []
    assert words.count("0 0.06 0.25 0.56 1") == 2
    assert words.count("square-root scale") == 4
