"""A flag that others determine in all but a few rows never enters a product."""

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi.data.table import Table
from ppdm_mpi.study.agreement.negotiation import agree
from tests.helpers import federate

COPIES = {
    "equal": lambda f: f.smoker,
    "opposite": lambda f: 1 - f.smoker,
    "a level": lambda f: 1 * (f.stage == "III"),
    "the last indicator": lambda f: 1 - f.north - f.south,
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize(("exceptions", "stays"), [(0, True), (1, False), (4, False), (5, True)])
def test_it_stays_only_with_none_or_enough_exceptions(copy, exceptions, stays):
    def rows(site):
        rng = np.random.default_rng(site)
        frame = pd.DataFrame({"stage": rng.choice(["I", "II", "III"], 80), "age": rng.normal(size=80)})
        region = rng.integers(3, size=80)
        frame = frame.assign(
            smoker=rng.integers(2, size=80), north=1 * (region == 0), south=1 * (region == 1)
        )
        return frame.assign(extra=copy(frame) ^ (frame.index < exceptions * (site == 2)), y=frame.index % 2)

    async def program(fed):
        return await agree(fed, Table.from_arrays(rows(fed.site.index)))

    for site, data in enumerate(federate(3, program)):
        assert data.schema.inputs == ["stage", "age", "smoker", "north", "south", *["extra"] * stays]
        np.testing.assert_array_equal(data.X[:, 3:], rows(site)[data.schema.inputs[1:]])
