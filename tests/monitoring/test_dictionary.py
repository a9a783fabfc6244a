import numpy as np
import pytest

from ppdm_mpi import api
from ppdm_mpi.errors import InputError
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.storage.hdf5 import read_file, write_file
from tests.mixtures import KINDS, Planted


def fitted(folder, kind="gaussian", seed=0, ordered=False):
    planted = Planted(kind, seed=seed)
    parts, _ = planted.sites(90, 60, 50)
    for site, part in enumerate(parts):
        np.savetxt(folder / f"{site}.csv", part, "%.17g", ",")
    sources = api.Sources(str(folder / "{site}.csv"), 3)
    settings, run = api.DictionarySettings(2, kind, ordered=ordered), api.RunOptions(allow_row_sharing=True)
    return parts, api.fit_dictionary(sources, folder, settings, run)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_profile_scores_as_the_fitted_one(tmp_path, kind):
    parts, result = fitted(tmp_path, kind, ordered=kind in ("diagonal", "poisson", "bernoulli"))
    loaded, original = storage.load_profile(tmp_path, 1)[1], result.profiles[1]
    assert loaded.comparisons == original.comparisons
    for monitors in zip(loaded.monitors, original.monitors, strict=True):
        ours, theirs = (monitor.score(parts[0]) for monitor in monitors)
        assert (ours.log_density == theirs.log_density).all() and (ours.p_value == theirs.p_value).all()


def test_the_pooled_mixture_has_the_pooled_moments(tmp_path):
    X = np.vstack(fitted(tmp_path)[0])
    features, weights, means, covariances = storage.load_mixture(tmp_path)
    assert features == tuple("01234")
    np.testing.assert_allclose(weights @ means, X.mean(0), atol=1e-3)
    spread = covariances + np.einsum("ki,kj->kij", *[means - X.mean(0)] * 2)
    np.testing.assert_allclose(np.tensordot(weights, spread, 1), np.cov(X.T), atol=0.05 * X.var(0).max())


def test_private_files_are_the_owner_s_and_the_shared_one_holds_nothing_of_a_site(tmp_path):
    _, result = fitted(tmp_path)
    shared = read_file(tmp_path / "dictionary.h5", "dictionary", storage.VERSION)
    numbers = np.concatenate([array.ravel() for array in shared.arrays.values()])
    for site, profile in result.profiles.items():
        assert storage.private_path(tmp_path, site).stat().st_mode & 0o777 == 0o600
        assert np.abs(numbers[:, None] - profile.monitor.mixture.weights).min() > 1e-7
    assert (
        "site" not in shared.meta and "learning atoms" in shared.meta["seconds"] and shared.meta["disclosure"]
    )


def test_files_of_other_fits_and_sites_are_refused(tmp_path):
    fitted(tmp_path)
    earlier = (tmp_path / "site-001.h5").read_bytes()
    fitted(tmp_path, seed=1)
    (tmp_path / "site-001.h5").write_bytes(earlier)
    (tmp_path / "site-002.h5").write_bytes((tmp_path / "site-000.h5").read_bytes())
    for site, cause in ((1, "different fits"), (2, "belongs to site 0"), (3, "no private file")):
        with pytest.raises(InputError, match=cause):
            storage.load_profile(tmp_path, site)
    (tmp_path / "dictionary.h5").unlink()
    assert storage.load_profile(tmp_path, 0)[1].rows == 90


def test_a_file_with_any_part_absent_or_impossible_is_called_damaged(tmp_path):
    fitted(tmp_path, ordered=True)
    path = tmp_path / "site-000.h5"
    good = read_file(path, "dictionary-site", storage.VERSION)
    cases = [
        ({**good.meta, key: None}, good.arrays)
        for key in set(good.meta) - {"complete", "strict_constants", "time"}
    ]
    cases.append(({**good.meta, "time": "absent"}, good.arrays))
    cases += [(good.meta, {**good.arrays, key: np.zeros((3, 3, 3, 3))}) for key in good.arrays]
    negated = ("atoms/precisions", "atoms/counts", "site/weights", "site/precisions", "site/habits/variance")
    negated += ("tail_counts",)
    cases += [(good.meta, {**good.arrays, key: -good.arrays[key]}) for key in negated]
    cases.append((good.meta, {**good.arrays, "history": np.zeros((0, 2))}))
    for meta, arrays in cases:
        write_file(path, "dictionary-site", storage.VERSION, meta, arrays)
        with pytest.raises(InputError, match=r"site-000.h5: .*damaged"):
            storage.load_profile(tmp_path, 0)
