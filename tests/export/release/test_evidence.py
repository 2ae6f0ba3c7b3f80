"""Which differences between two versions are clear, and which may be chance."""

import numpy as np
import pytest
from scipy import stats

from highwaynet.export.release import evidence
from highwaynet.export.release.evidence import Score


@pytest.mark.parametrize(("least", "trials"), [(0, 0), (0, 7), (7, 7), (30, 90), (15_100, 50_000)])
def test_the_binomial_tail_is_scipys(least, trials):
    expected = stats.binom.sf(least - 1, trials, 0.3)
    assert evidence.binomial_tail(least, trials, 0.3) == pytest.approx(expected)


@pytest.mark.parametrize(
    "counts", [(0, 4, 4, 4), (5, 10, 26, 26), (9, 9, 1, 3), (230, 256, 9_500, 10_000)]
)
def test_fishers_tail_is_scipys(counts):
    right, rows, other_right, other_rows = counts
    table = [[right, rows - right], [other_right, other_rows - other_right]]
    expected = stats.fisher_exact(table, alternative="less").pvalue
    actual = evidence.fisher_tail(Score(right, rows), Score(other_right, other_rows))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fixed", "broken", "rows", "is_clear"),
    [
        (0, 5, 10, True),
        (0, 2, 10, False),
        (0, 5, 256, False),
        (2, 15, 256, True),
        (40, 55, 400, False),
        (60, 120, 10_000, False),
        (60, 200, 10_000, True),
        (200, 60, 10_000, False),
    ],
)
def test_a_drop_must_be_both_significant_and_large(fixed, broken, rows, is_clear):
    assert evidence.breaks_clearly_more(fixed, broken, rows) is is_clear


def answers(truth, accuracy, seed):
    random = np.random.default_rng(seed)
    wrong = (truth + random.integers(1, 4, len(truth))) % 4
    return np.where(random.random(len(truth)) < accuracy, truth, wrong)


@pytest.mark.parametrize(
    ("served", "new", "is_recorded", "is_staged"),
    [
        (0.98, 0.98, True, False),
        (0.75, 0.75, True, False),
        (0.75, 0.75, False, False),
        (0.98, 0.7, True, True),
        (0.98, 0.25, False, True),
        (0.7, 0.25, True, True),
    ],
)
def test_without_labels_only_a_worse_version_disagrees_often(served, new, is_recorded, is_staged):
    truth = np.arange(256) % 4
    recorded = Score(round(served * 100), 100) if is_recorded else None
    found = evidence.disagree_too_often(answers(truth, served, 0), answers(truth, new, 1), recorded)
    assert found is is_staged


def test_versions_that_both_give_one_label_nearly_always_agree():
    before = np.zeros(256, int)
    after = before.copy()
    before[:3] = 1
    after[3:6] = 1
    assert not evidence.disagree_too_often(before, after, None)
