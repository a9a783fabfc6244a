import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ppdm_mpi.errors import InputError
from ppdm_mpi.monitoring.protocol import Comparison, DictionarySettings, join_dictionary, search
from tests.helpers import federate
from tests.mixtures import GAUSSIANS, KINDS, Planted, fit


@pytest.mark.parametrize("kind", KINDS)
def test_planted_atoms_and_weights_are_recovered_and_alarms_keep_their_rate(kind):
    planted = Planted(kind, atoms=4, seed=1)
    parts, weights = planted.sites(2000, 1000, 1000)
    dictionary, profiles = planted.fit(parts)
    assert len(dictionary.atoms) == 4
    order = planted.order(dictionary.means)
    np.testing.assert_allclose(dictionary.means[order], planted.means, atol=0.15, rtol=0.04)
    if kind in GAUSSIANS:
        np.testing.assert_allclose(
            dictionary.covariances[order], planted.roots @ planted.roots.swapaxes(1, 2), atol=0.3
        )
    for profile, truth in zip(profiles, weights, strict=True):
        np.testing.assert_allclose(profile.monitor.mixture.weights[order], truth, atol=0.05)
        new = planted.draw(10_000, truth)
        for monitor in profile.monitors:
            p = monitor.score(new).p_value
            assert 0.005 < (p <= 0.01).mean() < 0.02 and 0.08 < (p <= 0.1).mean() < 0.125
    atoms, objective = dictionary.history.T
    assert np.diff(objective)[np.diff(atoms) == 0].min() > -0.5  # the made-up rows cost a little


@pytest.mark.parametrize("rows", [60, 3000])
def test_alarms_keep_their_rate_when_the_family_is_wrong(rows):
    rng = np.random.default_rng(0)
    draw = lambda n: np.hstack([rng.standard_t(3, (n, 4)), rng.lognormal(size=(n, 2))])  # noqa: E731
    for profile in fit([draw(rows) for _ in range(12 if rows < 100 else 3)], 3)[1]:
        assert 0.005 < profile.monitor.score(draw(10_000)).alarm.mean() < 0.02


def test_rows_with_gaps_raise_alarms_at_the_same_rate():
    planted = Planted("gaussian")
    (profile,), new = planted.fit([planted.draw(4000)], 3)[1], planted.draw(20_000)
    new[:, 1:3] = np.nan
    assert 0.005 < profile.monitor.score(new).alarm.mean() < 0.02


@pytest.mark.parametrize("kind", ["gaussian", "diagonal", "poisson"])
def test_blame_names_the_broken_variable(kind):
    planted = Planted(kind)
    (profile,), new = planted.fit([planted.draw(1500)], 3)[1], planted.draw(100)
    broken = np.arange(100) % 5
    new[np.arange(100), broken] += 70 if kind == "poisson" else 25
    scores = profile.monitor.score(new)
    assert scores.alarm.all()
    assert np.mean([scores.culprits[row][0] for row in range(100)] == broken) >= 0.95


@pytest.mark.slow
def test_every_graph_privacy_mode_and_schedule_gives_the_same_bits(monkeypatch):
    for name in ("STEPS_AFTER_SPLIT", "STEPS_AFTER_MERGE", "IDLE_ROUNDS", "MOST_FINAL_STEPS"):
        monkeypatch.setattr(search, name, 1)
    planted = Planted("gaussian", atoms=2)
    parts, _ = planted.sites(*[20] * 7)
    ring = tuple((site, (site + 1) % 7) for site in range(7))
    plain = fit(parts, 2, "diagonal", privacy="none")[0]
    assert len(plain.atoms) == 2
    graphs = ("hypercube", "inverse-chord", "cycle", "random-regular", ring)
    for terms in [*({"graph": graph} for graph in graphs), {"privacy": "chunks"}, {"shuffle": 3}]:
        found = fit(parts, 2, "diagonal", **terms)[0]
        assert (found.means == plain.means).all() and (found.history == plain.history).all()


def test_under_masks_a_site_s_messages_never_repeat():
    """A message that carried a site's own statistics would be the same in two runs."""
    parts = Planted("gaussian").sites(50, 50, 50)[0]

    def repeated(privacy):
        runs = ([], [])
        for sent in runs:
            fit(parts, 3, compare=True, privacy=privacy, on_send=sent.append)
        # The third site of a hypercube sends only its own parts, and never a total.
        pairs = [pair for pair in zip(*runs, strict=True) if pair[0].sender == 2]
        return {a.topic for a, b in pairs if a.header == b.header and np.array_equal(a.arrays, b.arrays)}

    assert repeated("masks") == set()
    assert {"atom moments", "held-out surprises"} <= repeated("none")


@pytest.mark.parametrize("kind", GAUSSIANS)
def test_constant_columns_offsets_and_units_change_nothing_else(kind):
    planted = Planted(kind)
    parts, _ = planted.sites(300, 2, 1, 200)
    scale, offset = np.array([1, 1e-9, 1e12, 1, 1]), np.array([1.7e9, 0, 0, -1e8, 0])
    moved = [
        np.column_stack([part * scale + offset, np.full((len(part), 2), [0.1, 1e9 + 0.1])]) for part in parts
    ]
    plain = [np.column_stack([part, np.zeros((len(part), 2))]) for part in parts]
    ours, theirs = (fit(rows, 3, kind, allow_row_sharing=True)[1][1].monitor for rows in (moved, plain))
    shifted = theirs.score(plain[0]).log_density - np.log(scale).sum()
    np.testing.assert_allclose(ours.score(moved[0]).log_density, shifted, atol=1e-3)
    assert ours.score(moved[0] + 3 * np.eye(7)[5]).alarm.all()


@pytest.mark.parametrize("kind", KINDS)
def test_identical_rows_and_more_atoms_than_rows(kind):
    dictionary, profiles = fit([np.ones((3, 2))] * 4, 20, kind, compare=True)
    assert dictionary.counts.min() > 5 - 1e-5
    scores = profiles[0].monitor.score(np.ones((1, 2)))
    assert np.isfinite(scores.log_density).all() and not scores.alarm.any()


def test_absurd_rows_raise_alarms_without_overflow():
    planted = Planted("gaussian")
    (profile,) = planted.fit([planted.draw(200)], 2)[1]
    with np.errstate(over="raise", invalid="raise"):
        scores = profile.monitor.score(1e300 * np.eye(5))
    assert scores.alarm.all() and np.isfinite(scores.log_density).all()


def test_a_small_site_gains_from_partners_that_share_its_regimes():
    planted = Planted("gaussian")
    parts, _ = planted.sites(1000, 1000, 30, 4)
    profiles = fit(parts, 3, compare=True)[1]
    assert profiles[2].comparison.verdict == "together"
    assert profiles[3].comparison is None


def test_sites_that_share_no_regime_are_told_to_go_alone_and_adapting_helps():
    parts = [Planted("gaussian", seed=seed).draw(400) for seed in range(3)]
    for profile in fit(parts, 3, compare=True)[1]:
        shared, adapted = profile.comparisons
        assert shared.verdict == "alone" and adapted.together > shared.together


def test_one_absurd_fold_does_not_hide_a_clear_win():
    assert Comparison.of(np.append(np.ones(19), 500), np.zeros(20)).verdict == "together"
    assert Comparison.of(np.append(np.tile([1.0, -1], 10), 500), np.zeros(21)).verdict == "even"


def test_a_newcomer_fits_only_its_weights():
    planted, sent = Planted("gaussian"), []
    dictionary = planted.fit(planted.sites(1000, 1000, 1000)[0], 3)[0]
    truth = np.array([0.8, 0.2, 0])

    async def program(fed):
        return join_dictionary(fed, dictionary, planted.draw(500, truth), adapt=False, compare=False)

    monitor = federate(1, program, on_send=sent.append)[0].monitor
    assert monitor.mixture.atoms is dictionary.atoms and not sent
    np.testing.assert_allclose(monitor.mixture.weights[planted.order(dictionary.means)], truth, atol=0.05)
    assert 0.005 < monitor.score(planted.draw(10_000, truth)).alarm.mean() < 0.02


@pytest.mark.parametrize(
    ("parts", "family", "cause"),
    [
        ([np.ones((2, 2))] * 2, "gaussian", "4 rows in all"),
        ([np.ones((9, 2)) * [1, np.nan]], "gaussian", "column 1 has fewer than 5 values"),
        ([np.ones((9, 2)), -np.eye(2)[1:]], "poisson", "site 1: row 0 .*column 1 holds -1"),
        ([np.full((9, 2), 2.0)], "bernoulli", "takes only 0, 1"),
        ([np.full((9, 2), np.inf)], "diagonal", "holds inf"),
        ([np.ones((9, 1100))], "gaussian", "use the diagonal family"),
    ],
)
def test_rows_that_cannot_be_modelled_are_refused(parts, family, cause):
    with pytest.raises(InputError, match=cause):
        fit(parts, 2, family)


@pytest.mark.parametrize("settings", [{"atoms": 0}, {"atoms": 2.5}, {"family": "gamma"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        DictionarySettings(**settings)


@pytest.mark.parametrize(("rows", "adapt", "density", "auc"), [(50, False, 38, 0.74), (1000, True, 55, 0.78)])
def test_quality_on_the_asd_servers(shared_data, rows, adapt, density, auc):
    servers = [dict(np.load(shared_data / "asd" / f"omi-{number + 1}.npz")) for number in range(12)]
    rng, figures = np.random.default_rng(0), []
    shuffled = [rng.permutation(server["train"]).astype(float) for server in servers]
    profiles = fit([train[:rows] for train in shuffled], 12, adapt=adapt)[1]
    for server, train, profile in zip(servers, shuffled, profiles, strict=True):
        found, faulty = profile.monitor.mixture.log_density(server["test"]), server["test_label"] > 0
        alarms = profile.monitor.score(train[-3000:]).alarm.mean()
        figures.append([found[~faulty].mean(), roc_auc_score(faulty, -found), alarms])
    means = np.mean(figures, axis=0)
    assert means[0] >= density and means[1] >= auc and 0.005 < means[2] < 0.02
