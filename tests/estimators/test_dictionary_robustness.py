"""Data that is ordinary in a plant, and that a plain mixture gets wrong."""

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, PpdmWarning, load


def fit(X, sites=None, **settings):
    return CollaborativeDictionary(compare=False, **settings).fit(X, sites=sites)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def deviations(model, column=0):
    return np.sqrt(model.covariances_[np.argsort(model.means_[:, column]), column, column])


@pytest.mark.parametrize("family", ["gaussian", "diagonal", "poisson"])
def test_a_column_with_too_few_values_in_an_atom_says_nothing_of_them(family):
    small, found = np.arange(200) < 12, []
    for value in (70, 130):
        lab = np.r_[value, [np.nan] * 11, 200 - value, 100 + 15 * noise(187)]
        X = np.c_[10 + 2 * noise(200, 2, seed=1) + 60 * small[:, None], lab].round()
        model = fit(X, 2, atoms=2, family=family, allow_row_sharing=True)
        assert model.weights_[1] == pytest.approx(12 / 200)
        found.append([model.means_[1, 2], *model.covariances_[1, 2]])
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize(("family", "gaps"), [("gaussian", 0), ("diagonal", 0), ("gaussian", 0.1)])
def test_tight_regimes_far_apart_keep_their_own_spread(family, gaps, tmp_path):
    X = noise(300, 2) + np.c_[10_000 * (np.arange(300) % 2), np.zeros(300)]
    X[np.random.default_rng(1).random(300) < gaps, 0] = np.nan
    fit(X, family=family).save(tmp_path)
    model = load(tmp_path)
    np.testing.assert_allclose(deviations(model), 1, atol=0.2)
    assert model.monitor([[0, 0], [10, 0], [500, 0], [9949, 0]]).alarm.tolist() == [False, True, True, True]


def test_a_tight_regime_beside_a_wide_one_and_near_regimes_beside_a_far_one():
    regime = np.arange(450) % 3
    X = noise(450, 1) * np.array([1, 1, 500])[regime, None] + np.array([0, 20, 10_000])[regime, None]
    np.testing.assert_allclose(deviations(fit(X)), [1, 1, 500], rtol=0.2)


@pytest.mark.parametrize(
    "cells", [{7: 9999}, {7: 1e12, 11: -999}, {7: 300}, dict.fromkeys(range(7, 200, 8), -999)]
)
def test_a_bad_cell_at_one_site_does_not_blind_another(cells):
    X = np.array([[45, 50], [55, 58]])[np.arange(900) // 4 % 2] + noise(900, 2)
    X[list(cells), 0] = list(cells.values())
    with pytest.warns(PpdmWarning, match="site 3: row 7 .*column '0' holds"):
        model = fit(X[:600], np.arange(600) % 4, atoms=2)
    assert model.monitor(X[600:] + np.array([7, 0]), 1).alarm.mean() > 0.97
    assert model.monitor(X[600:], 1).alarm.mean() < 0.04


@pytest.mark.filterwarnings("error")
def test_a_rare_flag_and_a_small_site_s_rare_regime_are_no_bad_cells():
    X = np.c_[noise(330, 1) + 100 * (np.arange(330) < 102)[:, None], np.arange(330) == 200]
    fit(X, np.repeat([0, 1, 0], [100, 30, 200]), atoms=2)


def test_repeated_rows_count_once_and_are_reported():
    with pytest.warns(PpdmWarning, match="360 repeated rows"):
        model = fit(np.repeat(noise(40, 6), 10, axis=0), atoms=1)
    assert model.monitor(noise(2000, 6, seed=1)).alarm.mean() < 0.04


@pytest.mark.parametrize("sites", [None, np.arange(150) // 110])
def test_a_cycle_counter_and_its_unit_number_are_set_aside(sites):
    lengths = [50, 60, 40]
    cycles = np.concatenate([np.arange(1, n + 1) for n in lengths])
    X = np.c_[np.repeat([3, 1, 2], lengths), cycles, (390 + 2 * noise(150)).round(), noise(150, seed=1)]
    with pytest.warns(PpdmWarning, match="set aside"):
        assert fit(X, sites, atoms=1).variables_ == ["2", "3"]


def test_a_clock_with_fractions_is_set_aside_and_the_hour_of_day_is_kept():
    frame = pd.DataFrame({"elapsed_s": np.arange(96) * 0.25, "hour": np.arange(96) % 24, "x": noise(96)})
    with pytest.warns(PpdmWarning):
        assert fit(frame, atoms=1).variables_ == ["hour", "x"]


@pytest.mark.parametrize("family", ["gaussian", "diagonal"])
def test_any_change_in_a_constant_column_counts_alike(family):
    with pytest.warns(PpdmWarning, match="only 0 or 1 .*'1'.*a label"):
        model = fit(np.c_[noise(100), np.zeros(100), np.full(100, 518.67)], atoms=1, family=family)
    same = float(np.float32(518.67))
    scores = model.monitor([[0, 0, same], [0, 1e-6, same], [0, 0.05, same], [0, -50, same], [0, 0, 518.68]])
    assert scores.alarm.tolist() == [False, True, True, True, True]
    np.testing.assert_allclose(scores.log_density[1:], scores.log_density[1])


@pytest.mark.parametrize("ordered", [False, True])
def test_dead_and_stuck_sensors_are_reported(ordered):
    model, X = fit(noise(300, 3), atoms=1, ordered=ordered), 0.5 * noise(200, 3, seed=1)
    X[20], X[50:60], X[100:120, 1], X[150:170, 2] = np.nan, X[49], np.nan, X[149, 2]
    scores = model.monitor(X)
    assert scores.alarm[20] and scores.alarm[51:60].all() and not scores.sensors[:20].any()
    states = scores.sensors[[20, 55, 115, 165, 175]].tolist()
    assert states == [[1, 1, 1], [2, 2, 2], [0, 1, 0], [0, 0, 2], [0, 0, 0]]
    assert scores.alarm[[115, 165]].tolist() == [ordered] * 2


def test_pauses_that_a_site_always_had_are_normal():
    def rows(seed):
        X = noise(400, 3, seed=seed)
        X[:, 1], X[np.arange(400) % 20 > 0, 2] = np.repeat(X[::40, 1], 40), np.nan
        return X

    assert not fit(rows(0), atoms=1, ordered=True).monitor(rows(1)).sensors.any()


def test_blame_finds_several_faulty_variables_among_tightly_tied_ones():
    def rows(n, seed):
        return noise(n, 1, seed=seed) + 0.1 * noise(n, 6, seed=seed + 1)

    model, faulty = fit(rows(500, 0), atoms=1), rows(200, 2)
    faulty[:, :4] += 6
    assert (model.monitor(faulty).blame.argsort(axis=1)[:, 2:] < 4).mean() > 0.99


def test_a_column_that_hardly_moves_at_a_site_is_not_blamed_for_the_atoms_differences():
    regime, site = np.arange(900) // 3 % 2, np.arange(900) % 3
    X = np.c_[
        noise(900) + 10 * regime, noise(900, seed=1) * 0.01 + 5 * regime * (site > 0), noise(900, seed=2)
    ]
    X[site > 0, 1] += 3 * noise(600, seed=3)
    faulty = X[site == 0] + np.array([0, 0, 7])
    assert (fit(X, site, atoms=2).monitor(faulty, 0).blame.argmax(axis=1) == 2).mean() > 0.98
