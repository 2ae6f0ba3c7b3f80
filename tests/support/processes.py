"""Real `highway` processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import psutil

HIGHWAY = [sys.executable, "-m", "highwaynet.cli"]
EXTRAS = ["torch", "onnx", "onnx_ir", "safetensors", "sklearn", "pyarrow", "openpyxl"]
SERVER_SETTINGS = {"port": 0, "poll_seconds": 0.05, "drain_seconds": 0, "device": "cpu"}


def highway_after(code):
    """Returns a command that runs some Python code, and then `highway`."""
    return [sys.executable, "-P", "-c", f"{code}\nfrom highwaynet.cli import main; main()"]


WITHOUT_TRAIN_EXTRA = highway_after(f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))")


def environment(**settings):
    own = {name: value for name, value in os.environ.items() if not name.startswith("HIGHWAY_")}
    own["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and PyTorch's spare threads spin.
    return own | {f"HIGHWAY_{name.upper()}": str(value) for name, value in settings.items()}


def highway(*arguments, cwd=None, env=None, command=HIGHWAY):
    arguments = [*command, *map(str, arguments)]
    env = environment() | (env or {})
    return subprocess.run(arguments, capture_output=True, text=True, cwd=cwd, env=env, timeout=200)


def eventually(condition, seconds=60):
    """Returns the condition's first true value. The limit only stops a test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Server(httpx2.Client):
    def __init__(self, process, log):
        self.process = process
        self._log = log
        started = eventually(lambda: self.events("serving") or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url = started[0]["url"]
        super().__init__(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self.address = self.base_url.host, self.base_url.port

    @property
    def log(self):
        return self._log.read_text()

    def events(self, message):
        lines = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["message"] == message]

    def predict(self, rows, path="/predict", **fields):
        instances = rows.tolist() if hasattr(rows, "tolist") else rows
        return self.post(path, json={"instances": instances, **fields})


@contextlib.contextmanager
def running(*arguments, command=HIGHWAY, cwd=None, env=None, **settings):
    """`highway ARGUMENTS`, once it is serving on a free port."""
    env = environment(**SERVER_SETTINGS | settings) | (env or {})
    command = [*command, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with log.open("w") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file, env=env, cwd=cwd)
        try:
            with Server(process, log) as server:
                yield server
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            finally:
                process.kill()


def serving(path, **settings):
    return running("serve", path, **settings)


def workers_of(server):
    return {event["pid"] for event in server.events("loaded") if psutil.pid_exists(event["pid"])}
