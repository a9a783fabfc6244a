"""No count under --min-rows shows in a site's or a subgroup's figures, or follows from them."""

import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ppdm_mpi.protocols.evaluation.evaluating import evaluate_predictions
from ppdm_mpi.protocols.evaluation.options import Measuring
from ppdm_mpi.protocols.evaluation.parts import OTHERS, Subgroups
from ppdm_mpi.protocols.evaluation.predictions import Predictions
from tests.helpers import federate

LARGE = (20, 6, 7, 30)


def rows_of(cells):
    """Predictions with this confusion matrix, given row by row."""
    y, predicted = np.divmod(np.repeat(np.arange(4), cells), 2)
    p = 0.5 * predicted + np.random.default_rng(0).uniform(0.05, 0.45, len(y))
    return Predictions(y, predicted, np.column_stack([1 - p, p]), ("a", "b"), 1)


def by_site(matrices, **run):
    return federate(
        len(matrices),
        lambda fed: evaluate_predictions(fed, rows_of(matrices[fed.site.index]), Measuring(), True),
        **run,
    )[0]["per_site"]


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
            fed, own.of_rows(rows), Measuring(by="g"), per_site, Subgroups(names, codes[rows])
        )

    return federate(3, program)[0]["subgroups"]


def possible(shown, total):
    """Every set of matrices that agrees with the total and with the counts shown, by brute force."""
    if not shown:
        return [] if total.any() else [()]
    part, cells = shown[0], [range(n + 1) for n in total]
    candidates = [np.ravel(part["confusion"])] if part.get("confusion") else itertools.product(*cells)
    if len(shown) == 1:
        candidates = [each for each in [total] if not part.get("confusion") or (each == candidates[0]).all()]
    return [
        (tuple(own), *others)
        for own in candidates
        if part.get("rows") in (None, sum(own)) and (own <= total).all()
        if part.get("accuracy") is None or own[0] + own[3] == round(part["accuracy"] * part["rows"])
        for others in possible(shown[1:], total - own)
    ]


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.sampled_from([0, 0, 1, 3, 3, 4])] * 4).filter(any), min_size=3, max_size=3))
@example([(3, 0, 0, 3), (3, 3, 0, 4), (4, 0, 1, 3)])
@example([(3, 3, 3, 3), (3, 0, 0, 4), (4, 1, 3, 3)])
def test_no_small_cell_can_be_worked_out(matrices):
    total = np.sum(matrices, axis=0)
    options = np.array(possible(by_site(matrices, min_rows=3), total))
    assert (options == matrices).all(axis=(1, 2)).any()
    assert not ((options == 1).all(axis=0)).any()


def test_a_small_cell_never_leaves_its_site_and_large_sites_keep_their_matrices():
    sent = []
    shown = by_site([LARGE, LARGE, (40, 2, 9, 40), LARGE], on_send=sent.append)
    assert [part["confusion"] for part in shown] == [[[20, 6], [7, 30]]] * 2 + [None] * 2
    hidden = shown[2]
    assert (hidden["accuracy"], hidden["rows"], hidden["withheld"]) == (80 / 91, 91, False)
    assert (hidden["sensitivity"], hidden["balanced_accuracy"], hidden["recall"]["a"]) == (None, None, None)
    assert set(hidden["intervals"]) == {
        "accuracy",
        "auc",
        "brier",
        "calibration_slope",
        "calibration_intercept",
    }
    assert not any("[40, 2]" in str(message.header) for message in sent)
    assert by_site([LARGE, (40, 2, 9, 40), LARGE], min_rows=2)[1]["confusion"] == [[40, 2], [9, 40]]


def test_a_tiny_site_does_not_follow_from_the_others():
    first, tiny, _, last = by_site([LARGE, (1, 1, 0, 0), LARGE, LARGE])
    assert tiny == {"site": 1, "withheld": True}
    assert (first["accuracy"], last["accuracy"], last["brier"]) == (50 / 63, None, None)
    assert last["auc"] == pytest.approx(first["auc"], abs=1e-3) and "accuracy" not in last["intervals"]
    assert by_site([LARGE, (1, 1, 0, 1), (2, 0, 0, 1)])[0]["brier"] == pytest.approx(first["brier"], abs=1e-3)


def test_an_auc_needs_enough_rows_of_both_classes():
    assert [part["auc"] is None for part in by_site([LARGE, (40, 9, 1, 3), LARGE])] == [False, True, False]


def test_subgroups_hide_small_cells_and_merge_small_groups():
    shown = by_subgroup([LARGE, (40, 2, 9, 40), LARGE])
    assert [part["confusion"] for part in shown] == [[[20, 6], [7, 30]], None, None]
    assert shown[1]["accuracy"] == pytest.approx(80 / 91)
    shown = by_subgroup([(9, 9, 9, 9), (1, 0, 1, 0), LARGE])
    assert [(part["subgroup"], part["rows"]) for part in shown] == [("r", 63), (OTHERS, 38)]


def test_subgroups_do_not_give_away_sites_that_withhold_their_figures():
    shown = by_subgroup([LARGE] * 3, per_site=True, sites=lambda codes: codes)
    assert [(part["rows"], part["confusion"]) for part in shown] == [(63, None)] * 3
    assert by_subgroup([LARGE] * 3, per_site=False, sites=lambda codes: codes) == []
