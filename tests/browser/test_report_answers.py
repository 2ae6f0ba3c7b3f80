"""What the report shows of a model's answers, and what it holds of the user's data."""

import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from playwright.sync_api import expect
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export
from tests.analysis.test_inspection import inspected
from tests.analysis.test_mistakes import TABLE, mislabelled_table, run
from tests.browser.test_report import PHONE, open_report, position_on
from tests.conftest import FIXTURES
from tests.support import samples, texts, zoo

pytestmark = pytest.mark.slow

IMAGES = FIXTURES / "format-1-conv/bundle"
TEXT = FIXTURES / "text-format-2/bundle"


@pytest.fixture
def inspect(page, tmp_path, monkeypatch):
    """Runs the command in the test's folder, opens its report, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def inspect(bundle, data, *flags):
        printed = run("inspect", bundle, "--data", data, "--out", "report.html", *flags)
        page.goto((tmp_path / "report.html").as_uri())
        return printed

    return inspect


def cells_of(page, table):
    rows = page.locator(f"{table} tbody tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def test_the_confusions_and_each_class_are_as_evaluate_gives_them(page, inspect):
    Path("d.csv").write_text(samples.as_csv(mislabelled_table()))
    inspect(TABLE, "d.csv")
    expected = json.loads(run("evaluate", TABLE, "d.csv", "--json"))
    classes = [each["label"] for each in expected["classes"]]

    expect(page.locator("#matrix thead bdi")).to_have_text(classes)
    matrix = cells_of(page, "#matrix")
    assert [row[0] for row in matrix] == [*classes, "</script><b> (not a class)"]
    listed = []
    for each in expected["confusions"]:
        row = [*classes, "</script><b>"].index(each["label"])
        assert matrix[row][1 + classes.index(each["predicted"])] == str(each["rows"])
        listed.append(f"{each['label']} taken for {each['predicted']}{each['rows']}")
    expect(page.locator("#commonest li")).to_have_text(listed)
    expect(page.locator("#matrix-note")).to_contain_text("6 of those have a label that is not")

    worst_first = sorted(expected["classes"], key=lambda each: each["recall"])
    assert [row[:4] for row in cells_of(page, "#classes")] == [
        [each["label"], f"{each['recall']:.2%}", str(each["rows"]), f"{each['precision']:.2%}"]
        for each in worst_first
    ]
    assert page.locator("img, b").count() == 0


def test_calibration_and_thresholds_are_drawn_where_evaluate_puts_them(page, inspect, digits):
    inspect(digits.path, digits.test)
    expected = json.loads(run("evaluate", digits.path, digits.test, "--json"))
    passed = [each for each in expected["thresholds"] if each["rows"]]
    thresholds = [{**expected, "share": 1}, *passed]
    for chart, points, x in (
        ("#calibration", expected["calibration"], "confidence"),
        ("#coverage", thresholds, "share"),
    ):
        assert len(points) > 3
        for dot, point in zip(page.locator(f"{chart} .area .dot").all(), points, strict=True):
            box = dot.bounding_box()
            across = position_on(page, chart, "x", 100 * point[x])
            down = position_on(page, chart, "y", 100 * point["accuracy"])
            assert box["x"] + box["width"] / 2 == pytest.approx(across, abs=1.5)
            assert box["y"] + box["height"] / 2 == pytest.approx(down, abs=1.5)
    assert [row[1:4] for row in cells_of(page, "#thresholds")[: len(thresholds)]] == [
        [str(each["rows"]), f"{each['share']:.2%}", f"{each['accuracy']:.2%}"]
        for each in thresholds
    ]


def test_hundreds_of_long_names_give_the_most_confused_and_fit_a_phone(page, tmp_path):
    def build():
        return nn.Sequential(nn.Linear(4, zoo.WIDTH), zoo.Layer(), nn.Linear(zoo.WIDTH, 300))

    names = [f"a_customer_asks_about_a_subject_whose_name_is_long_{n}" for n in range(300)]
    rows = zoo.rows_for((4,), 900)
    bundle = export(zoo.seeded(build), out=tmp_path / "m", data=rows[:8], labels=names).path
    labels = np.array(names * 3)
    given = np.array(load(bundle).predict(rows).labels)
    commonest = max(set(given), key=given.tolist().count)
    [label, *_] = (name for name in reversed(names) if name != commonest)
    labels[np.flatnonzero(given == commonest)[:30]] = label
    page.set_viewport_size(PHONE)
    open_report(page, inspected(bundle, rows, labels), tmp_path)

    matrix = cells_of(page, "#matrix")
    assert len(matrix) <= 20
    assert [row[0] for row in matrix[:2]] == [label, commonest]
    for name, *counts in matrix:
        assert sum(int(count or 0) for count in counts) == (labels == name).sum()
    expect(page.locator("#matrix-note")).to_contain_text(f"{len(matrix)} most confused of")
    expect(page.locator("#classes tbody tr")).to_have_count(300)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert not re.search("NaN|undefined|null", page.inner_text("body"))


def test_a_wrong_row_is_named_by_its_line_and_shown_only_if_asked(page, inspect):
    rows = texts.tickets(400)
    body = "refund my invoice , Please help now"
    rows[37] = (body, "login")
    texts.write_tickets(Path("t.csv"), rows)
    item = page.locator("#wrong-rows li", has_text="t.csv, line 39")

    inspect(TEXT, "t.csv")
    expect(item).to_contain_text("login taken for billing")
    expect(page.get_by_text("The rows themselves are not in this page")).to_be_visible()
    assert "refund my" not in Path("report.html").read_text("utf-8")
    expect(page.locator("#contents")).not_to_contain_text("content")

    inspect(TEXT, "t.csv", "--show-rows")
    expect(item.locator("q")).to_contain_text("refund my invoice")
    expect(page.get_by_text("This page holds these rows")).to_be_visible()
    expect(page.locator("#contents")).to_contain_text("the place and the content of")


def test_a_shown_row_has_only_the_cells_that_the_model_takes_as_text(page, inspect):
    rows = [*samples.table(9), ["8.5", "red", "2000", "a private note", "007"]]
    Path("d.csv").write_text(samples.as_csv(rows))
    inspect(TABLE, "d.csv", "--show-rows")
    item = page.locator("#wrong-rows li", has_text="d.csv, line 11")
    expect(item.locator("q")).to_have_text("weight: 8.5, <b>colour</b>: red, price: 2000")
    assert "private note" not in page.content()


def test_a_wrong_image_is_named_by_its_file(page, inspect):
    folder = samples.write_pictures(Path("private/pictures"), 3)
    samples.picture("tall").save(folder / "flat/stray.png")
    inspect(IMAGES, folder, "--show-rows")
    image = page.get_by_alt_text("pictures/flat/stray.png", exact=True)
    expect(image).to_have_js_property("naturalWidth", 12)


def test_an_accuracy_says_how_few_rows_have_a_label(page, inspect):
    rows = samples.table(344)
    for row in rows[7:]:
        row[-1] = ""
    Path("d.csv").write_text(samples.as_csv(rows))
    printed = inspect(TABLE, "d.csv")
    assert printed.startswith("344 rows, 7 with a label: accuracy 100.00% (95% interval 64.57% to")
    expect(page.locator("#facts li")).to_have_text(["d.csv", "344 rows", "7 with a label"])
    expect(page.locator("#figures p").first).to_contain_text("100.00%accuracy on 7 labelled rows")
    for part in ("#confusions", "#loss-changes", "#layers-note"):
        expect(page.locator(part)).to_contain_text("7 labelled rows")


def test_the_words_have_their_counts_and_a_true_caption(page, inspect):
    texts.write_tickets(Path("t.csv"), texts.tickets(400))
    for flags, caption, has_rare in (
        (["--rows", 10, "--show-rows"], "rare ones are listed too", True),
        ([], "under 5 rows are left out", False),
    ):
        layer, *_ = json.loads(inspect(TEXT, "t.csv", "--json", *flags))["layers"]
        words = layer["opening_words"] + layer["shutting_words"]
        assert any(word["count"] < 5 for word in words) == has_rare
        expect(page.locator("#words > p")).to_contain_text(caption)
        expect(page.locator("#words dl").first.locator("dd > span")).to_have_text(
            [f"{word['token']} {word['gate']:.3f} \u00d7{word['count']}" for word in words]
        )


@pytest.mark.parametrize("others", [0, 40])
def test_a_word_of_one_row_is_not_in_the_page_unless_rows_are_shown(page, inspect, others):
    rows = [("Okonkwo " * 6 + "48151623", "login"), *texts.tickets(40)[:others]]
    texts.write_tickets(Path("t.csv"), rows)
    layer, *_ = json.loads(inspect(TEXT, "t.csv", "--json"))["layers"]
    assert not re.search("(?i)okonkwo|48151623", page.content())
    assert all(word["count"] >= 5 for word in layer["opening_words"] + layer["shutting_words"])
    expect(page.locator("#words")).to_contain_text("under 5 rows are left out")
    expect(page.get_by_text("adds the rare ones")).to_be_visible(visible=not others)


def with_a_category_and_a_note(folder):
    rows = mislabelled_table(30)
    rows[4][1] = "mauve"
    (folder / "d.csv").write_text(samples.as_csv([*rows, [], ["Source: a survey"]]))
    return TABLE, "d.csv", [], ["d.csv, line 33 was skipped", 'd.csv, line 6: "<b>colour']


def with_no_header(folder):
    first, *rows = mislabelled_table(30)
    (folder / "d.csv").write_text(samples.as_csv(rows, first))
    flags = ["--no-header", "--drop", 4, "--label", 5]
    return TABLE, "d.csv", flags, [" of d.csv as the model's"]


def with_two_sheets(folder):
    book = openpyxl.Workbook()
    for row in [samples.HEADER, *mislabelled_table(30)]:
        book.active.append([cell.lstrip("=") for cell in row])
    book.create_sheet("Notes").append(["Nothing"])
    book.save(folder / "d.xlsx")
    return TABLE, "d.xlsx", [], ['"Sheet" of d.xlsx, and not']


def with_a_broken_image(folder):
    samples.write_pictures(folder / "pictures", 3)
    (folder / "pictures/flat/broken.png").write_text("No image")
    return IMAGES, "pictures", ["--skip-unreadable"], ["a file: pictures/flat/broken.png is not"]


def with_another_models_log(folder):
    line = dict.fromkeys(["time", "request_id", "model", "version", "label", "confidence"], "1")
    line |= {"unusual": False, "input": "my invoice " * 500}
    (folder / "log.jsonl").write_text(f"{json.dumps(line)}\nHalf a line\n")
    return TEXT, "log.jsonl", [], ["1 line of log.jsonl that", "log.jsonl has", "log.jsonl, line 1"]


@pytest.mark.parametrize(
    "write",
    [
        with_a_category_and_a_note,
        with_no_header,
        with_two_sheets,
        with_a_broken_image,
        with_another_models_log,
    ],
)
def test_no_folder_of_the_data_or_the_model_is_in_the_page(page, inspect, write):
    folder = Path("secret-client/secret-year")
    folder.mkdir(parents=True)
    bundle, name, flags, warnings = write(folder)
    (folder / "model").symlink_to(bundle)
    for path in (folder / name, folder.absolute() / name):
        inspect(folder / "model", path, *flags)
        for warning in warnings:
            expect(page.locator("#warnings")).to_contain_text(warning)
        assert "secret-" not in page.content()


def test_a_cell_that_is_spelt_as_the_folder_is_quoted_whole(page, inspect):
    rows = samples.table(30)
    rows[4][-1] = "data/red"
    Path("data").mkdir()
    Path("data/d.csv").write_text(samples.as_csv(rows))
    inspect(TABLE, "data/d.csv")
    expect(page.locator("#warnings")).to_contain_text('such as "data/red"')
