"""Formulas, weights and Cox's model give rows away without the limits, and not with them."""

import pytest

from benchmarks.disclosure import adjusted


@pytest.mark.slow
def test_rows_are_recovered_only_without_the_limits():
    without, within = ({row["channel"]: row for row in adjusted.measure(on, True)} for on in (False, True))
    lone = [name for name, row in without.items() if row["auc"] is None]
    assert [(without[name]["recovered"], within[name]["recovered"]) for name in lone] == [(1, 0)] * 5
    assert within["Cox: Newton sums and baseline"]["auc"] < 0.67
