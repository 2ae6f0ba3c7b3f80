"""The explorer while its server and the models there change, in headless Chromium."""

import shutil
import signal

import numpy as np
import pytest
from playwright.sync_api import Error, expect

from highwaynet.export import export
from highwaynet.model import train
from tests.browser.conftest import KEY, answer, explore, press_in
from tests.conftest import FIXTURES
from tests.support import samples, staged, zoo
from tests.support.processes import eventually, serving

pytestmark = pytest.mark.slow

ROWS = [[1, 0, 2, 0, 1, 0], [0, -1, 0, 2, 0, 1]]


def type_row(page, server, row):
    page.locator("#editor textarea").fill(str(row))
    expect(press_in(page, "#gates")).to_contain_text(
        f"{answer(server, 'net', row)['gate_means'][0]:.4f}"
    )


def pin_one_row_and_type_another(page, server):
    type_row(page, server, ROWS[0])
    page.get_by_role("button", name="Pin to compare").click()
    type_row(page, server, ROWS[1])


def expect_row_and_pin(page, server):
    pinned, typed = (answer(server, "net", row)["gates"][0][0] for row in ROWS)
    expect(page.locator("#answer")).to_be_visible()
    expect(press_in(page, "#gates")).to_contain_text(f"difference {typed - pinned:.4f}")
    expect(page.locator("#editor textarea")).to_have_value(str(ROWS[1]))


def return_to(page):
    page.evaluate("dispatchEvent(new Event('focus'))")


def test_a_wrong_key_is_asked_for_again(page, server):
    page.goto(server.url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's API key")
    expect(page.get_by_label("API key")).to_be_focused()


def test_a_link_opens_its_model(page, server):
    explore(page, server, "tensor")
    page.goto(f"{server.url}/#words")
    expect(page.locator("#editor-title")).to_have_text("Type a text")
    expect(page.get_by_label("Model")).to_have_value("words")
    page.goto(f"{server.url}/#absent")
    expect(page.get_by_role("alert")).to_contain_text("no model absent")
    expect(page.locator("#workspace")).to_be_hidden()
    page.go_back()
    expect(page.locator("#editor-title")).to_have_text("Type a text")


def test_a_model_is_hidden_once_another_is_chosen(page, server):
    explore(page, server, "tensor")
    page.route("**/v1/models", lambda route: None)  # It is never answered.
    page.get_by_label("Model").select_option("words")
    expect(page.get_by_text("Waiting for the server")).to_be_visible()
    assert not page.locator("#workspace").is_visible() and not page.locator("#facts").is_visible()


def test_the_default_model_is_opened_unless_a_link_names_another(page, net, tmp_path):
    for name in ("first", "other", "net"):
        net.copy_to(tmp_path / name / "1")
    with serving(tmp_path, default_model="net") as server:
        for link, name in (("", "net"), ("#other", "other")):
            page.goto("about:blank")
            page.goto(f"{server.url}/{link}")
            expect(page.locator("#answer")).to_be_visible()
            expect(page.get_by_label("Model")).to_have_value(name)


def test_the_input_and_the_pin_outlast_a_new_version(page, net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path) as server:
        explore(page, server, "net")
        pin_one_row_and_type_another(page, server)
        other_net.copy_to(tmp_path / "net" / "2")
        eventually(lambda: server.get("/v1/models/net").json()["version"] == "2")
        page.locator("#editor textarea").fill(str(ROWS[1]))
        expect(page.locator("#facts")).to_contain_text("Version 2")
        expect(page.locator("#editor textarea")).to_be_focused()
        expect_row_and_pin(page, server)


def test_a_new_version_is_not_named_above_the_old_ones_answer(page, net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path) as server:
        explore(page, server, "net")
        other_net.copy_to(tmp_path / "net" / "2")
        eventually(lambda: server.get("/v1/models/net").json()["version"] == "2")
        # It is never answered, so version 2 cannot open.
        page.route("**/examples", lambda route: None)
        with page.expect_request("**/examples"):
            return_to(page)
        assert page.locator("#answer").is_visible()
        assert page.locator("#facts li").first.text_content() == "Version 1"


def test_an_example_and_a_pin_stay_the_same_pictures_for_a_version_of_another_scale(
    page, digits, tmp_path
):
    export(digits.checkpoint, out=tmp_path / "models/m", examples=2)
    small = train("digits", out=tmp_path / "small.safetensors", depth=2, width=24, epochs=3).path
    with serving(tmp_path / "models") as server:
        rows = [
            np.array(example["instance"])
            for example in server.get("/v1/models/m/examples").json()["examples"]
        ]
        explore(page, server, "m")
        page.get_by_role("button", name="Pin to compare").click()
        page.get_by_role("button", name="Example 2").click()
        export(small, out=tmp_path / "models/m", promote=True)
        eventually(lambda: server.get("/v1/models/m").json()["version"] == "2")
        return_to(page)
        expect(page.locator("#facts")).to_contain_text("Version 2")
        expect(page.locator("#answer")).to_be_visible()
        pinned, picked = (
            answer(server, "m", (row * 16 / 255).tolist())["gates"][0] for row in rows
        )
        change = np.abs(np.subtract(picked, pinned)).mean()
        expect(press_in(page, "#gates")).to_contain_text(f"Mean change {change:.4f}")


def test_a_new_versions_new_column_starts_at_its_typical_value(page, kinds, tmp_path):
    shutil.copytree(kinds, tmp_path / "models/m/1")
    (tmp_path / "t.csv").write_text(
        samples.as_csv(samples.table()).replace("weight", "constructor", 1)
    )
    renamed = train(
        tmp_path / "t.csv", label="kind", out=tmp_path / "m.safetensors", depth=2, width=8, epochs=1
    ).path
    with serving(tmp_path / "models") as server:
        explore(page, server, "m")
        typical = page.get_by_label("weight").input_value()
        page.get_by_label("price").fill("12")
        export(renamed, out=tmp_path / "models/m", promote=True)
        eventually(lambda: server.get("/v1/models/m").json()["version"] == "2")
        return_to(page)
        expect(page.get_by_label("constructor")).to_have_value(typical)
        expect(page.get_by_label("price")).to_have_value("12")


def test_the_input_and_the_pin_outlast_a_stop_and_a_new_key(page, net):
    with serving(net.path) as server:
        explore(page, server, "net")
        pin_one_row_and_type_another(page, server)
    page.locator("#editor textarea").fill(str(ROWS[1]))
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    with serving(net.path, port=server.address[1], api_key=KEY) as server:
        server.headers["X-API-Key"] = KEY
        page.get_by_role("button", name="Try again").click()
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        expect_row_and_pin(page, server)


def test_a_server_that_hangs_is_waited_for_and_then_given_up(page, net):
    page.clock.install()
    with serving(net.path) as server:
        explore(page, server, "net")
        server.process.send_signal(signal.SIGSTOP)
        try:
            page.locator("#editor textarea").fill(str(ROWS[0]))
            expect(page.get_by_text("Waiting for the server")).to_be_visible()
            page.clock.fast_forward(15_000)
            expect(page.get_by_role("alert")).to_contain_text("did not answer in 15 seconds")
            expect(page.locator("#answer, #waiting").locator("visible=true")).to_have_count(0)
        finally:
            server.process.send_signal(signal.SIGCONT)
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#label")).to_have_text(answer(server, "net", ROWS[0])["label"])
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_model_that_is_replaced_under_its_version_number_shows_its_new_classes(
    page, net, tmp_path
):
    net.copy_to(tmp_path / "models/net/1")
    new = export(
        net.module, out=tmp_path / "net", data=zoo.rows_for((2, 3)), labels=["ash", "elm", "oak"]
    ).path
    with serving(tmp_path / "models") as server:
        explore(page, server, "net")
        (tmp_path / "models/net").rename(tmp_path / "old")
        new.parent.rename(tmp_path / "models/net")
        eventually(lambda: "ash" in server.get("/v1/models/net").json()["labels"])
        page.locator("#editor textarea").fill(str(ROWS[0]))
        expect(page.locator("#classes")).to_contain_text("ash")


def test_a_refused_version_is_shown_with_its_cause(page, net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path) as server:
        explore(page, server, "net")
        (shutil.copytree(net.path, tmp_path / "net/.2") / "model.onnx").write_bytes(b"cut")
        (tmp_path / "net/.2").rename(tmp_path / "net/2")
        cause = eventually(lambda: server.get("/v1/models/net").json()["refused"])["2"]
        return_to(page)
        expect(page.locator("#notices")).to_have_text(f"Version 2 was refused: {cause}")
        expect(page.locator("#answer")).to_be_visible()

        shutil.rmtree(tmp_path / "net/2")
        eventually(lambda: not server.get("/v1/models/net").json()["refused"])
        return_to(page)
        expect(page.locator("#notices")).to_be_hidden()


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


def wait_for_a_check(page, condition):
    """Runs the page's clock until the condition holds, with no event from the user."""

    def has_followed():
        page.clock.fast_forward(5000)
        page.wait_for_timeout(100)
        return condition()

    eventually(has_followed, seconds=20)


def header_has(page, text):
    wait_for_a_check(page, lambda: text in page.locator("#facts").text_content())


def test_the_header_follows_a_server_that_stops_and_starts(page, net):
    page.clock.install()
    with serving(net.path) as server:
        explore(page, server, "net")
        pin_one_row_and_type_another(page, server)
    header_has(page, "No reply from the server")
    expect(page.locator("#facts")).not_to_contain_text("Verified")
    expect(page.locator("#answer")).to_be_hidden()
    with serving(net.path, port=server.address[1]) as server:
        header_has(page, "Verified")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect_row_and_pin(page, server)


def test_the_header_follows_a_model_that_is_deleted_and_comes_back(page, net, tmp_path):
    for name in ("net", "other"):
        net.copy_to(tmp_path / name / "1")
    page.clock.install()
    with serving(tmp_path, unload_seconds=0) as server:
        explore(page, server, "net")
        pin_one_row_and_type_another(page, server)
        shutil.rmtree(tmp_path / "net")
        header_has(page, "Not being served")
        expect(page.locator("#facts")).not_to_contain_text("Verified")
        expect(page.locator("#model option")).to_have_text(["other"])
        expect(page.get_by_role("alert")).to_contain_text("no model net")
        net.copy_to(tmp_path / "net" / "1")
        header_has(page, "Verified")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect_row_and_pin(page, server)


def test_a_check_of_the_server_predicts_nothing_and_keeps_the_focus(page, net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    staged.add_staged(net.path, tmp_path / "net")
    page.clock.install()
    with serving(tmp_path) as server:
        explore(page, server, "net")
        page.get_by_role("button", name="Try version 2").focus()
        methods = []
        page.on("request", lambda request: methods.append(request.method))
        wait_for_a_check(page, lambda: len(methods) > 4)
        assert set(methods) == {"GET"}
        expect(page.get_by_role("button", name="Try version 2")).to_be_focused()
        expect(page.locator("#answer")).to_be_visible()


def test_a_staged_version_is_named_and_can_be_tried(page, net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    staged.add_staged(other_net.path, tmp_path / "net")
    with serving(tmp_path) as server:
        explore(page, server, "net")
        type_row(page, server, ROWS[0])
        expect(page.locator("#notices")).to_contain_text(f"Version 2 is staged: {staged.REASON}")
        expect(page.locator("#staged")).to_be_hidden()

        page.get_by_role("button", name="Try version 2").click()
        path = "/v1/models/net/versions/2:predict"
        [expected] = server.predict(ROWS[:1], path).json()["predictions"]
        expect(page.locator("#confidence")).to_contain_text(f"{expected['confidence']:.1%}")
        expect(page.locator("#facts")).to_contain_text("Version 2, staged")
        expect(page.locator("#staged")).to_be_visible()
        expect(page.locator("#curl")).to_contain_text(path)
        page.reload()
        expect(page.locator("#staged")).to_be_visible()

        page.get_by_role("button", name="Back to version 1").click()
        expect(page.locator("#facts")).to_contain_text("Version 1")
        expect(page.locator("#staged")).to_be_hidden()


def test_a_staged_version_is_unmarked_once_pinned_and_left_once_gone(page, net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    staged.add_staged(net.path, tmp_path / "net")
    page.clock.install()
    with serving(tmp_path) as server:
        explore(page, server, "net/2")
        expect(page.locator("#staged")).to_be_visible()
        (tmp_path / "net" / "pinned.txt").write_text("2")
        wait_for_a_check(page, lambda: "staged" not in page.locator("#facts").text_content())
        expect(page.locator("#answer")).to_be_visible()
        expect(page.locator("#staged")).to_be_hidden()

        (tmp_path / "net" / "pinned.txt").unlink()
        shutil.rmtree(tmp_path / "net" / "2")
        header_has(page, "Not being served")
        page.get_by_role("button", name="Back to version 1").click()
        expect(page.locator("#answer")).to_be_visible()


def test_a_model_with_only_a_staged_version_can_be_tried(page, net, tmp_path):
    net.copy_to(tmp_path / "other" / "1")
    staged.add_staged(net.path, tmp_path / "net")
    with serving(tmp_path) as server:
        page.goto(f"{server.url}/#net")
        expect(page.get_by_role("alert")).to_contain_text("no default version")
        page.get_by_role("button", name="Try version 1").click()
        expect(page.locator("#staged")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()
