"""No thin count shows in a site's or a subgroup's figures, or follows from them."""

import numpy as np
import pytest

from ppdm_mpi.errors import FederationError
from ppdm_mpi.outcomes.predictions import Predictions
from ppdm_mpi.study.evaluation.evaluating import evaluate_predictions, rows_that_count
from ppdm_mpi.study.evaluation.options import Measuring
from ppdm_mpi.study.evaluation.parts import OTHERS, Subgroups
from tests.helpers import federate

LARGE = (20, 6, 7, 30)


def rows_of(cells):
    """Predictions with this confusion matrix, given row by row."""
    y, predicted = np.divmod(np.repeat(np.arange(4), cells), 2)
    p = 0.5 * predicted + np.random.default_rng(0).uniform(0.05, 0.45, len(y))
    return Predictions(y, predicted, np.column_stack([1 - p, p]), ("a", "b"), 1)


def evaluated(matrices, **run):
    async def program(fed):
        own = rows_of(matrices[fed.site.index])
        own = own.of_rows(await rows_that_count(fed, len(own), True))
        return await evaluate_predictions(fed, "classify", own, Measuring(), True)

    return federate(len(matrices), program, **run)[0]


def by_subgroup(matrices, per_site=True, sites=lambda codes: np.arange(len(codes)) % 3):
    parts = [rows_of(cells) for cells in matrices]
    codes = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    joined = (
        np.concatenate([getattr(p, name) for p in parts]) for name in ("y", "predicted", "probabilities")
    )
    own, names = Predictions(*joined, ("a", "b"), 1), list("pqrstu"[: len(parts)])

    def program(fed):
        rows = sites(codes) == fed.site.index
        return evaluate_predictions(
            fed, "classify", own.of_rows(rows), Measuring(by="g"), per_site, Subgroups(names, codes[rows])
        )

    return federate(3, program)[0]["subgroups"]


def test_one_thin_cell_keeps_every_sites_matrix_at_home():
    assert [part["confusion"] for part in evaluated([LARGE] * 3)["per_site"]] == [[[20, 6], [7, 30]]] * 3
    sent = []
    shown = evaluated([LARGE, LARGE, (40, 2, 9, 40)], on_send=sent.append)["per_site"]
    assert [part["confusion"] for part in shown] == [None] * 3
    assert (shown[2]["accuracy"], shown[2]["rows"], shown[2]["withheld"]) == (80 / 91, 91, False)
    assert (shown[2]["sensitivity"], shown[2]["balanced_accuracy"], shown[2]["recall"]["a"]) == (None,) * 3
    assert not any("[40, 2]" in str(message.header) for message in sent)


def test_a_tiny_site_has_no_part_in_any_figure():
    told = []
    found = evaluated([LARGE, (1, 1, 0, 0), LARGE], on_warning=told.append)
    assert found == evaluated([LARGE, (0, 0, 3, 4), LARGE])
    assert (found["rows"], found["per_site"][1]) == (126, {"site": 1, "withheld": True})
    assert [line.partition(",")[0] for line in told] == ["site 1: this site sits out"]


def test_a_few_rows_do_not_cost_a_large_site_its_curves():
    found = evaluated([(200, 60, 70, 300), (3, 3, 3, 3)])
    assert (found["rows"], len(found["curves"]["b"]["calibration"]["rows"])) == (630, 10)


def test_tiny_sites_take_part_if_they_hide_each_other():
    assert evaluated([LARGE, *[(3, 1, 1, 3)] * 4])["rows"] == 63 + 32
    with pytest.raises(FederationError, match="too few to hide"):
        evaluated([(1, 1, 0, 1)] * 2)


def test_a_column_without_hits_does_not_show_its_labels():
    """Site 1's only row that is predicted as b is an a, which site 0 would read from the true total."""
    found = evaluated([LARGE, (30, 1, 9, 0)])
    assert (np.ravel(found["confusion"]) - LARGE).tolist() == [31, 0, 9, 0]
    assert (found["merged"], found["sensitivity"], found["recall"]["b"]) == (["b"], None, None)
    assert found["accuracy"] == pytest.approx(80 / 103, abs=0.02)


def test_an_auc_needs_enough_rows_of_both_classes():
    shown = evaluated([LARGE, (40, 9, 1, 3), LARGE])["per_site"]
    assert [part["auc"] is None for part in shown] == [False, True, False]


def test_subgroups_hide_thin_cells_and_merge_small_groups():
    large = (30, 18, 18, 30)
    assert [part["confusion"] for part in by_subgroup([large] * 2)] == [[[30, 18], [18, 30]]] * 2
    shown = by_subgroup([large, (40, 2, 19, 40), large])
    assert [part["confusion"] for part in shown] == [None] * 3
    assert shown[1]["accuracy"] == pytest.approx(80 / 101)
    shown = by_subgroup([(9, 9, 9, 9), (1, 0, 1, 0), LARGE])
    assert [(part["subgroup"], part["rows"]) for part in shown] == [("r", 63), (OTHERS, 38)]


def test_subgroups_do_not_give_away_sites_that_withhold_their_figures():
    shown = by_subgroup([LARGE] * 3, per_site=True, sites=lambda codes: codes)
    assert [part["rows"] for part in shown] == [63] * 3
    assert by_subgroup([LARGE] * 3, per_site=False, sites=lambda codes: codes) == []
