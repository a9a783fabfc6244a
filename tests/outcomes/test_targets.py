import numpy as np
import pytest

from ppdm_mpi.outcomes.targets import Classes


@pytest.mark.parametrize("classes", [1, 2, 3, 8, 9])
@pytest.mark.parametrize(("rows", "networks"), [(0, 3), (7, 3), (90, 50)])
def test_a_hit_is_the_first_of_the_highest_outputs(rows, networks, classes):
    rng = np.random.default_rng(classes)
    outputs, y = rng.integers(-2, 2, (rows, networks, classes)) / 2, rng.integers(classes, size=rows)
    wanted = np.zeros((networks, classes))
    for row, network in np.ndindex(rows, networks):
        own = outputs[row, network].tolist()
        wanted[network, y[row]] += own.index(max(own)) == y[row]
    np.testing.assert_array_equal(Classes(np.ones(classes)).hits(outputs, y), wanted)
