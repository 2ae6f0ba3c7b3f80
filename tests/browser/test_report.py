"""The gate report, in headless Chromium."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from highwaynet.analysis.gate_report import render
from highwaynet.bundle.format.store import read_bundle
from tests.analysis.test_inspection import inspected_file, inspected_table
from tests.browser.conftest import press_in
from tests.conftest import FIXTURES
from tests.support import samples, texts, zoo
from tests.support.processes import highway
from tests.support.tools import missing

DEPTH = 60
PHONE = {"width": 390, "height": 844}


def open_report(page, inspection, folder):
    (folder / "report.html").write_text(render(inspection), "utf-8")
    page.goto((folder / "report.html").as_uri())


def position_on(page, chart, axis, value):
    """Returns the page's x or y of a value, by the numbers at the two ends of a chart's axis."""
    ticks = page.locator(f"{chart} .{axis}-tick")
    ends = [ticks.first, ticks.last]
    values = [float(tick.text_content().removesuffix("%")) for tick in ends]
    return np.interp(value, values, [tick.bounding_box()[axis] for tick in ends])


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """An inspection of some of a table with numbered labels, its layers repeated to fill pages."""
    rows = [[*row[:-1], n % 3] for n, row in enumerate(samples.table(1200))]
    for row in rows[::4]:
        row[1] = "mauve"
    found = inspected_table(tmp_path_factory.mktemp("private"), rows, max_rows=200)
    copies = DEPTH // len(found.layers)
    layers = [
        layer.model_copy(update={"name": f"encoder.<b>.highway_layers.n{n:02}"})
        for n, layer in enumerate(found.layers * copies)
    ]
    classes = [one.model_copy(update={"routing": one.routing * copies}) for one in found.classes]
    ranking = sorted(range(DEPTH), key=lambda n: -layers[n].lesion.changed)
    return found.model_copy(update={"layers": layers, "classes": classes, "ranking": ranking})


@pytest.fixture
def report(page, deep, tmp_path):
    open_report(page, deep, tmp_path)
    return page


def test_the_report_opens_with_its_data_its_warnings_and_the_layers_that_matter(report, deep):
    expect(report.locator("#facts li")).to_have_text(
        ["d.csv", "200 of 1,200 rows, picked at random"]
    )
    expect(report.locator("#warnings")).to_contain_text(
        f'0 is "007", 1 is "{samples.MARKUP}", 2 is "=heavy"'
    )
    expect(report.locator("#warnings")).to_contain_text("d.csv, line")
    assert "private0" not in report.content()
    assert report.locator("img, b").count() == 0

    first = max(range(DEPTH), key=lambda n: deep.layers[n].lesion.changed)
    finding = report.locator("#findings li").first
    expect(finding).to_be_in_viewport()
    expect(finding).to_contain_text(f"Layer {first} matters most")
    expect(finding).to_contain_text(f"{deep.layers[first].lesion.changed:.2%} of predictions")
    expect(report.locator("#ranking bdi")).to_have_text(
        [deep.layers[n].name for n in deep.ranking[:5]]
    )


def test_layers_that_tie_without_labels_are_all_named(page, tmp_path):
    fixture, data = unlabelled_data("table", tmp_path)
    found = inspected_file(FIXTURES / fixture / "bundle", data)
    lesion = found.layers[0].lesion.model_copy(update={"changed": 0.25})
    layers = [layer.model_copy(update={"lesion": lesion}) for layer in found.layers]
    open_report(page, found.model_copy(update={"layers": layers}), tmp_path)
    expect(page.locator("#findings li").first).to_contain_text("Layers 0, 1, 2 matter most")


def test_the_table_sorts_by_mouse_and_by_keyboard(report, deep):
    def expect_sorted(title, order, key):
        expect(report.locator("#layers [aria-sort]")).to_have_text([title])
        expect(report.locator("#layers [aria-sort]")).to_have_attribute("aria-sort", order)
        layers = sorted(deep.layers, key=key, reverse=order == "descending")
        expect(report.locator("#layers tbody bdi")).to_have_text([layer.name for layer in layers])

    expect_sorted("Layer", "ascending", lambda layer: layer.name)
    report.get_by_role("button", name="Changed").click()
    expect_sorted("Changed", "descending", lambda layer: layer.lesion.changed)
    report.keyboard.press("Tab")
    for key, order in (("Enter", "descending"), ("Space", "ascending")):
        report.keyboard.press(key)
        expect_sorted("Loss", order, lambda layer: layer.lesion.loss)


def test_a_layers_name_stays_in_view_on_a_phone(report, deep):
    report.set_viewport_size({"width": 360, "height": 700})
    last_cell = report.locator("#layers td").last
    last_cell.evaluate("cell => cell.scrollIntoView({block: 'center', inline: 'end'})")
    name = report.locator("#layers").get_by_text(deep.layers[-1].name)
    for part in (name, last_cell, report.locator("#layers").get_by_text("Accuracy")):
        expect(part).to_be_in_viewport(ratio=0.9)
    assert name.bounding_box()["x"] + name.bounding_box()["width"] < last_cell.bounding_box()["x"]
    assert report.evaluate("document.documentElement.scrollWidth") == 360


def test_the_class_and_its_picture_agree_after_going_back(report, deep, tmp_path):
    report.get_by_label("Class", exact=True).select_option(index=2)
    (tmp_path / "other.html").write_text("Another page")
    report.goto((tmp_path / "other.html").as_uri())
    report.go_back()
    expect(report.locator("#class :checked")).to_contain_text(deep.classes[2].label)
    expect(press_in(report, "#routing")).to_contain_text(f" {deep.classes[2].routing[0][0]:.4f}")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_pdf_has_every_row_bar_and_colour_ramp(report, deep, scheme, tmp_path):
    if not shutil.which("pdftoppm"):
        missing("reading a PDF needs poppler-utils")
    report.emulate_media(color_scheme=scheme)
    # Colours that nothing else has, so that their pixels can be counted.
    report.add_style_tag(content="#lesions .box { background: #f0f !important }")
    report.add_style_tag(content=".ramp { background: #0f0 !important }")
    report.pdf(path=tmp_path / "r.pdf", format="A4", print_background=False)
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "r.pdf", "-"], text=True)
    row = re.compile(r"^ *(\d+) +encoder", re.MULTILINE)
    assert row.findall(text) == list(map(str, range(DEPTH)))
    assert all("Accuracy" in page for page in text.split("\f") if row.search(page))
    subprocess.run(["pdftoppm", "-r", "48", tmp_path / "r.pdf", tmp_path / "page"], check=True)
    pixels = np.vstack(
        [np.array(Image.open(path)).reshape(-1, 3) for path in tmp_path.glob("page*")]
    )
    bars, ramps = ((pixels == colour).all(1).sum() for colour in ([255, 0, 255], [0, 255, 0]))
    assert bars > 2000
    assert ramps > 6 * 300


def unlabelled_data(kind, folder):
    """Writes data of one kind, and returns a fixture that takes it, and its path."""
    table, path = samples.table(30), folder / "d.csv"
    if kind == "arrays":
        [spec] = read_bundle(FIXTURES / "format-2/bundle").signature.inputs
        np.savez(folder / "d.npz", x=zoo.rows_for(spec.shape))
        return "format-2", folder / "d.npz"
    if kind == "images":
        return "format-1-conv", samples.write_pictures(folder, 5) / "flat"
    if kind == "texts":
        path.write_text(samples.as_csv([[body] for body, _ in texts.tickets(9)], ["body"]), "utf-8")
        return "text-format-2", path
    if kind == "table":
        path.write_text(samples.as_csv([row[:-1] for row in table], samples.HEADER[:-1]))
    else:
        path.write_text(samples.as_csv([table[0], *([*row[:-1], ""] for row in table[1:])]))
    return "format-1-table", path


@pytest.mark.parametrize(
    "kind",
    [
        "no labels picked",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("table", "arrays", "images", "texts")),
    ],
)
def test_the_sample_opens_without_labels(page, kind, tmp_path):
    fixture, data = unlabelled_data(kind, tmp_path)
    found = inspected_file(FIXTURES / fixture / "bundle", data, max_rows=3, sample=4)
    open_report(page, found, tmp_path)
    expect(page.locator("#facts")).to_contain_text("No labels")
    expect(page.locator("#sample-note")).to_have_text(
        f"T for row 4, which the model calls {found.sample.predicted}."
    )
    expect(press_in(page, "#sample")).to_contain_text(f" {found.layers[0].sample_gates[0]:.4f}")
    expect(page.locator("#class")).to_contain_text("predicted")
    expect(page.locator("#layers")).to_contain_text(found.layers[-1].name)
    assert not re.search("NaN|undefined|null|Accuracy", page.inner_text("body"))


@pytest.mark.slow
def test_the_report_is_one_file_that_shows_its_json(page, tmp_path):
    (data := tmp_path / "<b>&.csv").write_text(
        samples.as_csv([*samples.table(50), ["1", "red", "", "", "</script>"]])
    )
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
        expect(press_in(page, f"#{figure}", "ArrowDown")).to_contain_text(
            f" {found['layers'][1][key][0]:.4f}"
        )
    page.get_by_label("Class", exact=True).select_option(index=1)
    expect(press_in(page, "#routing")).to_contain_text(
        f" {found['classes'][1]['routing'][0][0]:.4f}"
    )
    expect(page.locator("#class")).to_contain_text(samples.MARKUP)
    lesion = found["layers"][2]["lesion"]
    expect(page.locator("#layers tr").last).to_contain_text(
        f"{lesion['loss']:.4f}{lesion['accuracy']:.2%}"
    )
    assert page.locator("img, b").count() == 0


@pytest.mark.slow
def test_the_report_lists_the_words_that_open_and_shut_each_layer(page, server, tmp_path):
    rows = [(" \u200b", "login"), *texts.tickets(40), ("</script><b>", "login")]
    data, report = texts.write_tickets(tmp_path / "t.csv", rows), tmp_path / "report.html"
    flags = ["--data", data, "--out", report, "--json", "--show-rows"]
    done = highway("inspect", FIXTURES / "text-format-2/bundle", *flags)
    served = server.predict(
        [body for body, _ in rows[1:]], "/v1/models/words:predict", gates="positions"
    ).json()
    page.goto(report.as_uri())
    expect(page.locator("#warnings")).to_have_text("left out 1 with no text")
    for index, layer in enumerate(json.loads(done.stdout)["layers"]):
        gates = {}  # A word's gate does not depend on its neighbours.
        for each in served["predictions"]:
            gates |= zip(each["tokens"], each["gate_positions"][index], strict=True)
        ranked = sorted(gates, key=gates.get)
        assert [word["token"] for word in layer["shutting_words"]] == ranked[:12]
        assert layer["opening_words"][0]["gate"] == pytest.approx(gates[ranked[-1]], abs=1e-5)
        expect(page.locator("#words dl").nth(index).locator("bdi")).to_have_text(
            ranked[::-1][:12] + ranked[:12]
        )
