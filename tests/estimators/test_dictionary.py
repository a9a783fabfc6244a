import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from ppdm_mpi import CollaborativeDictionary, InputError, PpdmWarning, load

RNG = np.random.default_rng(0)
SITES = np.array(["north", "east", "west"])[np.arange(600) % 3]
FAST = RNG.random(600) < np.array([0.9, 0.5, 0.1])[np.arange(600) % 3]
X = pd.DataFrame(RNG.normal(size=(600, 3)) + 8 * FAST[:, None], columns=["speed", "flow", "heat"])


@pytest.fixture
def model():
    return CollaborativeDictionary(atoms=2).fit(X, sites=SITES)


def test_densities_and_regimes_follow_from_the_fitted_attributes(model):
    atoms = zip(model.means_, model.covariances_, strict=True)
    logs = np.array([multivariate_normal(mean, covariance).logpdf(X) for mean, covariance in atoms]).T
    own = logs + np.log([model.site_weights_[site] for site in SITES])
    assert_allclose(model.score_samples(X, site=SITES), logsumexp(own, axis=1))
    assert_allclose(model.score_samples(X), logsumexp(logs + np.log(model.weights_), axis=1))
    assert_allclose(model.monitor(X, site=SITES).log_density, logsumexp(own, axis=1))
    assert_array_equal(model.predict(X, site=SITES), own.argmax(axis=1))
    assert model.site_weights_["north"][model.means_[:, 0].argmax()] == pytest.approx(0.9, abs=0.06)
    assert model.sites_ == {"east": 0, "north": 1, "west": 2}


def test_an_alarm_blames_the_faulty_variable(model):
    rows = pd.DataFrame({"heat": [0, 0], "flow": [0, 30], "speed": [0, None]})
    scores = model.monitor(rows, site="west")
    assert scores.alarm.tolist() == [False, True]
    assert model.variables_[scores.blame[1].argmax()] == "flow"


def test_an_estimator_and_the_commands_read_each_others_folders(model, ppdm, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in model.sites_]
    for file in files:
        X[file.stem == SITES].to_csv(file, index=False)
    model.save(tmp_path / "new" / "python")
    ppdm("dictionary", "fit", *files, "--atoms", 2, "-o", tmp_path / "command")
    rows = X[SITES == "north"]
    expected = model.monitor(rows, site="north")
    for folder in (tmp_path / "new" / "python", tmp_path / "command"):
        written = pd.read_csv(io.StringIO(ppdm("dictionary", "score", folder, files[1], "--site", 1).stdout))
        assert_allclose(written.p_value, expected.p_value, rtol=1e-5)
        assert_allclose(load(folder).monitor(rows, site=1).p_value, expected.p_value)
        assert_allclose(load(folder, site=1).score_samples(rows), expected.log_density)
        assert load(folder).disclosure_ == model.disclosure_
        assert (folder / "site-001.h5").stat().st_mode & 0o077 == 0


def test_a_newcomer_joins_with_the_shared_file_alone(model, tmp_path):
    model.save(tmp_path)
    for file in tmp_path.glob("site-*"):
        file.unlink()
    newcomer = load(tmp_path / "dictionary.h5")
    with pytest.raises(InputError, match="calibrated for each site"):
        newcomer.monitor(X)
    newcomer.join(X[FAST], "south").save(tmp_path)
    assert newcomer.sites_ == {"south": 3}
    assert newcomer.site_weights_["south"].max() > 0.99
    assert_allclose(load(tmp_path, site=3).monitor(X).p_value, newcomer.monitor(X).p_value)
    with pytest.raises(InputError, match="already is a site 'south'"):
        newcomer.join(X, "south")


def test_files_of_an_earlier_fit_are_left_out_and_a_private_file_is_enough(model, tmp_path):
    model.save(tmp_path)
    CollaborativeDictionary(atoms=1).fit(X).save(tmp_path)
    with pytest.warns(PpdmWarning, match="different fits"):
        assert list(load(tmp_path).sites_) == [0]
    (tmp_path / "dictionary.h5").unlink()
    with pytest.warns(PpdmWarning, match="different fits"):
        assert len(load(tmp_path).means_) == 1
    assert_array_equal(load(tmp_path, site=2).means_, model.means_)


def test_times_and_site_names_are_set_aside_and_codes_are_categories():
    frame = X.assign(time=pd.date_range("2020", periods=600, freq="h"), pump=SITES)
    with pytest.warns(PpdmWarning, match="set aside"):
        model = CollaborativeDictionary(atoms=2, compare=False).fit(frame, sites=SITES)
    assert model.variables_ == list(X.columns)
    assert model.score(frame) == model.score(X)
    codes = CollaborativeDictionary(atoms=1, family="categorical").fit(np.arange(60)[:, None] % 3)
    assert codes.score([[2]]) == pytest.approx(np.log(1 / 3), abs=0.01)


def test_bad_input_is_refused(model):
    with pytest.raises(InputError, match="no site 'south' here; this estimator holds 'east', 'north'"):
        model.score(X, site="south")
    counts = RNG.poisson(3, (30, 2)).astype(float)
    fitted = CollaborativeDictionary(atoms=1, family="poisson").fit(counts)
    counts[17, 1] = -1
    for call in (fitted.predict, lambda rows: fitted.fit(rows, sites=3)):
        with pytest.raises(InputError, match=r"row 17 \(from 0\): column '1' holds -1"):
            call(counts)
