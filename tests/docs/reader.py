"""Follows a page as its reader would: it runs each example, and compares what the page shows."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.manual import blocks, commands
from tests.support.processes import HIGHWAY, environment, eventually, running
from tests.support.tools import program

ADDRESS = "localhost:8000"
ROUNDING = 0.1
"""A page's fractions are rounded, and come from a model that another machine trained."""
NOT_RUN = ("sh norun", "text diagram", "dockerfile")
"""test_names.py checks the first kind, and tests/deploy/test_kserve.py the last."""


class Reader:
    def __init__(self, patch):
        self._patch = patch
        self._variables = {"no_proxy": "localhost"}
        self._names = {}
        self._server = ExitStack()
        self._address = None
        self._printed = []

    def follow(self, page):
        steps = {
            "sh": self._run_script,
            "python": self._run_python,
            "json": self._compare_reply,
            "text": self._compare_lines,
        }
        with self._server:
            for block in blocks(page):
                if block.kind not in NOT_RUN:
                    steps[block.kind](block.text)

    def _run_script(self, script):
        for variables, words in commands(script):
            words = [self._readdressed(word) for word in words]
            match words:
                case ["export", assignment]:
                    self._export(*assignment.split("="))
                case ["make", "test"]:
                    pass  # .ci/run calls it.
                case ["make", "demo"]:  # .ci/run has installed what it needs.
                    self._serve(["demo", "--folder", "demo"], variables)
                case ["highway", "serve", *_]:
                    self._serve(words[1:], variables)
                case ["highway", *arguments]:
                    self._run([*HIGHWAY, *arguments], variables)
                case ["python", *arguments]:
                    self._run([sys.executable, *arguments], variables)
                case ["curl", *arguments]:
                    self._curl(arguments)
                case _:
                    pytest.fail(f"no step runs {words}")

    def _readdressed(self, text):
        return text.replace(ADDRESS, self._address or ADDRESS)

    def _export(self, name, value):
        self._variables[name] = value
        self._patch.setenv(name, value)

    def _serve(self, arguments, variables):
        """Stops any earlier server, as the reader must to free its port."""
        self._server.close()
        server = self._server.enter_context(running(*arguments, env=self._variables | variables))
        self._address = f"localhost:{server.address[1]}"

    def _start(self, command, variables):
        env = environment() | self._variables | variables
        return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)

    def _run(self, command, variables):
        done = self._start(command, variables)
        assert done.returncode == 0, done.stdout + done.stderr
        self._printed.append(done.stdout + done.stderr)

    def _curl(self, arguments):
        """Waits for a version that the server has yet to find or to load."""

        def answer():
            command = [program("curl"), "--write-out", "%{stderr}%{http_code}", "-s", *arguments]
            done = self._start(command, {})
            assert done.stderr in ("200", "404", "503"), done.stdout
            return done.stderr == "200" and done.stdout

        self._printed.append(eventually(answer))

    def _run_python(self, code):
        self._patch.syspath_prepend(".")
        exec(self._readdressed(code), self._names)

    def _compare_reply(self, shown):
        reply = json.loads(self._printed[-1])
        expected = json.loads(
            shown, parse_float=lambda text: pytest.approx(float(text), abs=ROUNDING)
        )
        assert reply == expected, self._printed[-1]

    def _compare_lines(self, shown):
        printed = "\n".join(self._printed)
        assert _without_figures(shown) in _without_figures(printed), printed


def _without_figures(text):
    """A whole number that stands alone in a sentence, such as a version, is kept."""
    masked = re.sub(r"\d+\.\d+%?|(?<=  )[\d,]+(?=  )", "N", text)
    return " ".join(masked.split())
