"""Writing the prediction log. tests/cli/test_replay.py reads it."""

import contextlib
import fcntl
import json
import os
import signal
import stat
from collections import Counter
from datetime import UTC, datetime

import pytest

from highwaynet.core.errors import InputError
from highwaynet.service import create_app, prediction_log
from tests.service.process.bursts import Client, Sender
from tests.support import zoo
from tests.support.clients import ROW, body_of, clients, request_bytes, scrape, send_raw
from tests.support.embedded import embedded
from tests.support.own_app import OWN_PROGRAM
from tests.support.processes import eventually, highway, highway_after, running, serving

FIELDS = ["time", "request_id", "model", "version", "label", "confidence", "unusual", "input"]
ROWS = "highway_prediction_log_rows_total"
DROPPED = "the prediction log dropped rows"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "predictions.jsonl"


def lines_of(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in path.read_bytes().splitlines()]


def counted(server):
    metrics = scrape(server)
    return metrics[ROWS, "written"], metrics[ROWS, "dropped"]


@contextlib.contextmanager
def stalled(path):
    """Holds the file's lock, so that a write hangs as it would on a lost network disk."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def test_a_line_is_a_row_as_it_was_sent_and_answered(digits, log):
    rows = [digits.x[0].tolist(), (255 - digits.x[1]).ravel().tolist()]
    before = datetime.now(UTC)
    with embedded(digits.path, prediction_log=log) as server:
        reply = server.predict(rows, top_k=2)
        assert server.predict([[1]]).status_code == 400
    lines = lines_of(log)
    assert [list(line) for line in lines] == [FIELDS] * 2
    for line, row, answer in zip(lines, rows, reply.json()["predictions"], strict=True):
        assert before <= datetime.fromisoformat(line.pop("time")) <= datetime.now(UTC)
        assert line == {
            "request_id": reply.headers["X-Request-ID"],
            "model": "digits",
            "version": "1",
            **{name: answer[name] for name in ("label", "confidence", "unusual")},
            "input": row,
        }
    assert [line["unusual"] for line in lines] == [False, True]


def test_it_is_off_by_default(net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with embedded(net.path) as server:
        server.predict([ROW])
        assert ROWS not in server.get("/metrics").text
    assert not list(tmp_path.iterdir())


def test_a_request_for_other_outputs_is_logged_whole_and_its_reply_is_unchanged(net, log):
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 6], "data": ROW}
    body = {"inputs": [tensor], "outputs": [{"name": "gates"}]}
    with embedded(net.path) as server:
        expected = server.post("/v2/models/net/infer", json=body).content
        [answer] = server.predict([ROW]).json()["predictions"]
    with embedded(net.path, prediction_log=log) as server:
        assert server.post("/v2/models/net/infer", json=body).content == expected
        assert server.predict([zoo.OVERFLOWING]).status_code == 400
    [line] = lines_of(log)
    assert (line["label"], line["confidence"]) == (answer["label"], answer["confidence"])
    assert line["input"] == ROW


@pytest.mark.parametrize(
    ("sent", "logged"),
    [
        ("NaN", None),
        ('"a\\ud800\\nb"', "a\\ud800\nb"),
        ("1" + "0" * 30, "1" + "0" * 30),
        ('{"\\udfff": 1}', {"\\udfff": 1}),
        ("[" * 400 + "]" * 400, json.loads("[" * 31 + "null" + "]" * 31)),
    ],
    ids=["NaN", "surrogate", "huge", "key", "deep"],
)
def test_no_field_that_the_model_ignores_keeps_a_row_out(sent, logged, kinds, log):
    record = '{"weight": 2, "<b>colour</b>": "red", "price": null, "extra": ' + sent + "}"
    with embedded(kinds, prediction_log=log) as server:
        assert server.post("/predict", content='{"instances": [' + record + "]}").is_success
    [line] = lines_of(log)
    assert line["input"] == {"weight": 2, "<b>colour</b>": "red", "price": None, "extra": logged}


def test_a_share_takes_whole_requests(net, log):
    with embedded(net.path, prediction_log=log, prediction_log_share=0.25) as server:
        for _ in range(300):
            server.predict([ROW] * 3)
    rows_by_request = Counter(line["request_id"] for line in lines_of(log))
    assert set(rows_by_request.values()) == {3}
    assert 25 < len(rows_by_request) < 130  # Seven standard deviations either way.


def test_the_file_is_private_and_is_kept_across_restarts_and_rotation(net, log):
    with embedded(net.path, prediction_log=log) as server:
        server.predict([ROW])
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    log.chmod(0o644)
    with embedded(net.path, prediction_log=log) as server:
        assert stat.S_IMODE(log.stat().st_mode) == 0o600
        server.predict([ROW] * 2)
        eventually(lambda: counted(server) == (2, 0))
        rotated = log.rename(log.with_suffix(".1"))
        server.predict([ROW] * 4)
    assert (len(lines_of(rotated)), len(lines_of(log))) == (3, 4)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_half_a_line_from_a_killed_server_spoils_no_other(net, log):
    with embedded(net.path, prediction_log=log) as server:
        server.predict([ROW])
    half = log.read_bytes()[:90]
    log.write_bytes(half)
    with embedded(net.path, prediction_log=log) as server:
        server.predict([ROW])
    first, second = log.read_bytes().splitlines()
    assert (first, json.loads(second)["input"]) == (half, ROW)


def test_a_hung_disk_holds_up_no_request_and_takes_bounded_memory(net, log, monkeypatch):
    monkeypatch.setattr(prediction_log, "MAX_QUEUED_BYTES", 20_000)
    monkeypatch.setattr(prediction_log, "WRITE_BYTES", 1)
    with embedded(net.path, prediction_log=log) as server:
        with stalled(log):
            for _ in range(50):
                assert server.predict([ROW] * 10).is_success
            written, dropped = counted(server)
            assert written == 0
            assert 400 <= dropped < 500
            [warning, *_] = eventually(lambda: server.events(DROPPED))
            assert "faster than they could be written" in warning["reason"]
        eventually(lambda: counted(server) == (500 - dropped, dropped))
        assert server.predict([ROW] * 1000).is_success  # It is past the limit, but alone.
    assert len(lines_of(log)) == 1500 - dropped
    assert sum(event["rows"] for event in server.events(DROPPED)) == dropped


def test_a_hung_disk_does_not_hold_up_a_stop_for_ever(net, log):
    with contextlib.ExitStack() as after_the_stop:
        with embedded(net.path, prediction_log=log, shutdown_timeout=0.2) as server:
            after_the_stop.enter_context(stalled(log))
            server.predict([ROW] * 3)
        [error] = server.events(DROPPED)
    assert (error["rows"], "within 0.2 s of the stop" in error["reason"]) == (3, True)


@pytest.mark.slow
def test_a_full_disk_fails_no_request_and_leaves_only_whole_lines(net, log):
    limited = highway_after("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (20_000, 20_000))")
    settings = {"prediction_log": log, "access_log": False}
    with running("serve", net.path, command=limited, **settings) as server:
        for sent in range(20, 220, 20):
            assert server.predict([ROW] * 20).is_success
            eventually(lambda: sum(counted(server)) == sent)  # noqa: B023
        written, dropped = counted(server)
        assert "File too large" in eventually(lambda: server.events(DROPPED))[0]["reason"]
    assert len(lines_of(log)) == written
    assert min(written, dropped) > 0


def test_merged_requests_each_get_their_own_lines(net, log):
    rows = zoo.rows_for((6,), 30).tolist()
    sent = [rows[index : index + 1 + index % 3] for index in range(28)]
    with serving(net.path, prediction_log=log) as server, Sender(server) as send:
        replies = send.burst([Client([request_bytes(body_of(*own))]) for own in sent])
        assert scrape(server)["highway_batch_rows_count", "net", "default"] < len(sent)
    lines = lines_of(log)
    for own, [reply] in zip(sent, replies, strict=True):
        logged = [line for line in lines if line["request_id"] == reply.header("x-request-id")]
        assert [line["input"] for line in logged] == own
        answers = json.loads(reply.body)["predictions"]
        assert [line["confidence"] for line in logged] == [each["confidence"] for each in answers]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_after_a_clean_stop_under_load_it_has_every_answered_row_once(workers, net, log):
    answered = Counter()

    def ask(number, turn, connection):
        count = 1 + 150 * (number % 2)
        request_id = f"{number}-{turn}"
        headers = {"X-Request-ID": request_id, "Connection": "close"}
        try:
            connection.request("POST", "/predict", body_of(*[ROW] * count), headers)
            response = connection.getresponse()
            response.read()
        except OSError:
            return False
        assert response.status == 200
        answered[request_id] = count
        return True

    with serving(net.path, workers=workers, prediction_log=log) as server, clients(server, 6, ask):
        eventually(lambda: len({event["pid"] for event in server.events("request")}) == workers)
        eventually(lambda: len(answered) > 300)
        assert counted(server)[0] > 0
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    assert Counter(line["request_id"] for line in lines_of(log)) == answered


@pytest.mark.slow
def test_a_mounted_app_with_no_lifespan_has_every_row_after_sigterm_too(net, log):
    body = body_of(*[ROW] * 8000)
    with running(net.path, "mounted", command=OWN_PROGRAM, prediction_log=log) as server:
        for _ in range(3):
            assert server.post("/ml/predict", content=body).is_success
        unfinished = send_raw(server, b"", f"Content-Length: {len(body)}", "/ml/predict")
        assert server.get("/ml/v1/models").is_success  # So that its headers have been read.
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: log.read_bytes().count(b"\n") == 24_000)
        with unfinished, unfinished.makefile("rb") as reply:
            unfinished.sendall(body)
            assert reply.read().startswith(b"HTTP/1.1 200")
        server.process.wait(60)
    assert len(lines_of(log)) == 32_000


def test_bad_settings_stop_the_start_and_change_no_file(net, tmp_path):
    data = tmp_path / "rows.jsonl"
    data.write_text('{"time": "noon", "x": 1}\n')
    mode = data.stat().st_mode
    os.mkfifo(tmp_path / "pipe")
    for settings, message in [
        ({"prediction_log": ""}, "it must name a file"),
        ({"prediction_log": "false"}, "it must name a file"),
        ({"prediction_log": tmp_path}, r"cannot be written \(Is a directory\)"),
        ({"prediction_log": tmp_path / "no" / "log"}, r"cannot be written \(No such file"),
        ({"prediction_log": data / "log"}, r"cannot be written \(Not a directory\)"),
        ({"prediction_log": tmp_path / "pipe"}, "is a pipe, a device or this process's output"),
        ({"prediction_log": "/dev/stdout"}, "is a pipe, a device or this process's output"),
        ({"prediction_log": data}, "holds something else already"),
        ({"prediction_log": tmp_path / "log.gz"}, "is not compressed"),
        ({"prediction_log": net.path / "log"}, "is in a version's folder"),
        ({"prediction_log_share": 0.5}, "nothing is logged until HIGHWAY_PREDICTION_LOG"),
        ({"prediction_log": tmp_path / "a", "prediction_log_share": 10}, "less than or equal to 1"),
        ({"prediction_log": tmp_path / "a", "prediction_log_share": 0}, "greater than 0"),
    ]:
        with pytest.raises(InputError, match=message):
            create_app(net.path, **settings)
    assert (data.read_text(), data.stat().st_mode) == ('{"time": "noon", "x": 1}\n', mode)
    assert {path.name for path in tmp_path.iterdir()} == {"rows.jsonl", "pipe"}


@pytest.mark.parametrize("workers", ["1", "2"])
@pytest.mark.slow
def test_the_command_names_a_log_that_it_cannot_write(workers, net, tmp_path):
    env = {"HIGHWAY_PREDICTION_LOG": str(tmp_path / "no" / "log")}
    result = highway("serve", net.path, "--port", 0, "--workers", workers, env=env)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("error: the prediction log, ")
