"""Table 1 and a study's analyses give rows away without the limits, and not with them."""

import pytest

from benchmarks.disclosure import tables


@pytest.mark.slow
def test_small_cells_and_differences_are_closed():
    without, limited = ({row["channel"]: row for row in tables.measure(on, True)} for on in (False, True))
    leaking = {channel for channel, row in without.items() if row["recovered"]}
    assert (
        leaking
        == {"Table 1: a small cell", "two filters", "three filters", "survival curves"}
        < limited.keys()
    )
    assert not any(row["recovered"] for row in limited.values())
    # One run on one table measures an AUC only roughly.
    assert all(row["auc"] < 0.67 + row["auc_error"] for row in limited.values() if row["auc"])
