"""The channels of `evaluate`, `validate` and the dictionary leak without the limits, and not with them."""

import numpy as np
import pytest

from benchmarks.disclosure import dictionary, evaluation


@pytest.mark.parametrize("channels", [evaluation, dictionary], ids=["evaluation", "dictionary"])
def test_the_limits_close_every_channel(channels):
    without, limited = channels.measure(False, True), channels.measure(True, True)
    leaking = {row["channel"] for row in without if row["recovered"]}
    assert leaking == {row["channel"] for row in limited}
    assert [row for row in limited if row["recovered"]] == []
    areas = [row["auc"] for row in limited if row["auc"] is not None]
    assert max(areas) <= 0.67 and np.mean(areas) <= 0.62
