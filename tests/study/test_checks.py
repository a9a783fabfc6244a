"""The checks' own sums keep to the limits on detail."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.suspects import row_hashes
from ppdm_mpi.data.table import Table
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import hashing
from ppdm_mpi.numerics.symmetric import unpacked
from ppdm_mpi.study.agreement.negotiation import agree
from ppdm_mpi.study.checks import columns, labels, overlap
from ppdm_mpi.study.checks.suspicions import vet
from tests.helpers import federate
from tests.jobs.test_suspect_data import hospital


@pytest.fixture
def seen(monkeypatch):
    """By topic, each release that site 0 was sent, with its total less site 0's own part."""
    found = {}

    def recording(method):
        async def record(fed, release, values, **bound):
            total = await method(fed, release, values, **bound)
            if fed.site.index == 0:
                found.setdefault(release.topic, []).append((release, total - np.asarray(values)))
            return total

        return record

    for name in ("sum", "sum_counts"):
        monkeypatch.setattr(Federation, name, recording(getattr(Federation, name)))
    return found


def run_checks(frames, **terms):
    async def program(fed):
        data = await agree(fed, Table.from_arrays(frames[fed.site.index]), impute=False)
        await vet(fed, data, ColumnOptions())

    federate(len(frames), program, **terms)


@pytest.mark.parametrize("sizes", [(300, 300), (300, 260, 120, 50)])
def test_the_sketch_hardly_tells_whether_a_known_row_took_part(sizes, seen):
    def membership(seed, **terms):
        rng = np.random.default_rng(seed)
        *keys, strangers = (row_hashes(rng.normal(size=(rows, 3))) for rows in (*sizes, 300))
        federate(len(sizes), lambda fed: overlap.compare_rows(fed, keys[fed.site.index]), **terms)
        others = seen[overlap.SKETCH.topic][-1][1]
        rows = sum(sizes)
        size = next(n for n in range(1, rows + 1) if (others[:n] == sketch(keys[1:], n)).all() and n > 5)
        known = hashing.scrambled(np.concatenate([*keys[1:], strangers]))
        scores = [overlap.counters(known[at : at + 1], size) @ others[:size] for at in range(len(known))]
        return roc_auc_score(np.arange(len(known)) < len(known) - len(strangers), scores)

    def sketch(keys, size):
        return overlap.counters(hashing.scrambled(np.concatenate(keys)), size)

    assert np.mean([membership(seed) for seed in range(5)]) < 0.6
    assert membership(0, allow_row_sharing=True) > 0.75


def test_the_label_check_has_a_feature_for_five_isolable_rows(seen):
    rng = np.random.default_rng(0)
    frames = [hospital(site, rows) for site, rows in enumerate((400, 30, 30))]
    run_checks([pd.DataFrame(rng.normal(size=(len(f), 30))).add_prefix("x").join(f) for f in frames])
    ((release, others),) = seen[labels.COVARIANCES.topic]
    assert len(unpacked(others[:-2])) - 2 == release.detail.features <= 60 / 5


ODD_ONES = {
    "a lone flag": lambda f: f.assign(smoker=(f.index == 0) * 1 * (len(f) == 90)),
    "a lone level": lambda f: f.assign(sex=f.sex.mask((f.index == 0) & (len(f) == 90), "other")),
    "a lone gap in a flag": lambda f: f.assign(smoker=f.smoker.mask((f.index == 0) & (len(f) == 90))),
    "a lone third value": lambda f: f.assign(smoker=f.smoker.mask((f.index == 0) & (len(f) == 90), 2)),
}


@pytest.mark.parametrize("case", ODD_ONES)
def test_no_mix_of_the_label_checks_features_singles_out_a_row(case, monkeypatch):
    features, made = labels._features, {}

    async def recording(fed, *rest):
        made[fed.site.index] = await features(fed, *rest)
        return made[fed.site.index]

    monkeypatch.setattr(labels, "_features", recording)
    run_checks([ODD_ONES[case](hospital(site, rows)) for site, rows in enumerate((120, 120, 90))])
    Z = np.vstack([made[site] - made[site].mean(axis=0) for site in (2, 1)])
    leverage = Z[0] @ np.linalg.pinv(Z)[:, 0]  # 1 if the sums can be solved for the row
    assert leverage < 0.5


def test_zeros_gaps_and_magnitudes_show_no_lone_value(seen):
    frames = [hospital(site).assign(balance=0.0) for site in range(3)]
    frames[2].loc[0, ["balance", "crp", "weight"]] = 137.25, 0, np.nan
    run_checks(frames)
    counts = columns.Counts(*seen[columns.COUNTS.topic][0][1])
    assert counts.zeros[1] == counts.gaps[2] == counts.nonzero[3] == 0
    assert not seen[columns.MAGNITUDES.topic][0][1][..., 3].any()
