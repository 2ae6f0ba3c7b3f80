"""`Trial`: checks that a refusal gives some advice, and that following it keeps the answers."""

import numpy as np
import pytest
import torch

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError


class Trial:
    """A case calls `is_refused` with a model, and then `ships` with the advice followed."""

    def __init__(self, advice, cost, folder):
        self.folder = folder
        self.steps = []
        self._advice = advice
        self._cost = cost

    def export(self, source, data, **options):
        return load(export(source, out=self.folder / "m", data=data, **options).path)

    def is_refused(self, source, data, at_a_line=False, **options):
        with pytest.raises(InputError) as refusal:
            self.export(source, data, **options)
        self.was_told(refusal.value)
        assert not at_a_line or "(at test_ways_round.py:" in str(refusal.value), refusal.value

    def was_told(self, error):
        assert self._advice.lower() in str(error).lower(), error
        assert self._cost in str(error), error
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
