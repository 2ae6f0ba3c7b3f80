"""The ways round that your-model.md gives, and the cases that follow them."""

import inspect
import re
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support.tools import ROOT

COLUMNS = ("The way round", "Flag")


def plain(text):
    """Drops what a page has and a message has not: links, code marks, capitals and full stops."""
    text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text)
    return text.replace("`", "").lower().strip().removesuffix(".")


def documented():
    """Returns each way round as (row, way). A cell parts its ways with `; or` or a full stop."""
    ways = []
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs/your-model.md").read_text(), re.M):
        header, _, *rows = (line[1:-1].split("|") for line in table.splitlines())
        for column, title in enumerate(header):
            if title.strip() not in COLUMNS:
                continue
            for row in rows:
                for way in re.split(r"; or |\. ", plain(row[column])):
                    ways.append((plain(row[0]), way))
    return ways


@dataclass(frozen=True)
class Way:
    row: str
    """How the first cell of its row starts."""
    advice: str
    """All of one way round in that row."""
    test: object

    def is_for(self, row, way):
        return row.startswith(plain(self.row)) and way == plain(self.advice)

    def has_its_flags(self):
        """Returns whether the test uses each flag of the advice, as a flag or a keyword."""
        source = inspect.getsource(self.test).lower().replace("_", "-")
        return all(flag in source for flag in re.findall(r"--([\w-]+)", self.advice))


class Trial:
    """A case calls `is_refused` with a model, and then `ships` with the advice followed."""

    def __init__(self, advice, folder):
        self.folder = folder
        self.steps = []
        self._advice = advice

    def export(self, source, data, **options):
        return load(export(source, out=self.folder / "m", data=data, **options).path)

    def is_refused(self, source, data, at_a_line=False, **options):
        with pytest.raises(InputError) as refusal:
            self.export(source, data, **options)
        self.was_told(refusal.value)
        assert not at_a_line or "(at test_ways_round.py:" in str(refusal.value), refusal.value

    def was_told(self, error):
        assert plain(self._advice) in plain(str(error)), error
        self.steps.append("refused")

    def ships(self, source, data, answers, tolerance=1e-5, **options):
        """`answers` has pairs of instances and the logits that the refused model gives them."""
        model = self.export(source, data, **options)
        for instances, logits in answers:
            expected = torch.as_tensor(logits).detach().float().softmax(-1)
            served = model.predict(instances).probabilities
            np.testing.assert_allclose(served, expected, rtol=0, atol=tolerance)
            self.steps.append("shipped")
        return model
