"""Real `highway` processes."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

HIGHWAY = [sys.executable, "-m", "highwaynet.cli"]
WITHOUT_TRAIN_EXTRA = [
    sys.executable,
    "-c",
    "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'onnx_ir', 'safetensors', 'sklearn', 'pyarrow']));"
    "sys.modules['openpyxl'] = None;"
    "from highwaynet.cli import main; main()",
]


def environment(**settings):
    own = {name: value for name, value in os.environ.items() if not name.startswith("HIGHWAY_")}
    own["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and PyTorch's spare threads spin.
    return own | {f"HIGHWAY_{name.upper()}": str(value) for name, value in settings.items()}


def highway(*arguments, cwd=None, env=None, command=HIGHWAY):
    arguments = [*command, *map(str, arguments)]
    return subprocess.run(
        arguments,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment() | (env or {}),
        timeout=200,
    )


def eventually(condition, seconds=60):
    """The limit only stops a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Server(httpx2.Client):
    def __init__(self, process, log):
        self.process, self._log = process, log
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
        return self.post(
            path, json={"instances": rows.tolist() if hasattr(rows, "tolist") else rows, **fields}
        )


@contextlib.contextmanager
def running(*arguments, command=HIGHWAY, cwd=None, env=None, **settings):
    """`highway ARGUMENTS`, once it is serving on a free port."""
    env = environment(
        **{"port": 0, "poll_seconds": 0.05, "drain_seconds": 0, "device": "cpu"} | settings
    ) | (env or {})
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as file:
        process = subprocess.Popen(
            [*command, *map(str, arguments)], stdout=file, stderr=file, env=env, cwd=cwd
        )
        try:
            with Server(process, log) as server:
                yield server
        finally:
            process.send_signal(2)
            try:
                process.wait(30)
            finally:
                process.kill()


def serving(path, **settings):
    return running("serve", path, **settings)
