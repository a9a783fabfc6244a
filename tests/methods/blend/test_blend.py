import numpy as np
import pandas as pd
import pytest

import ppdm_mpi
from ppdm_mpi import (
    BlendClassifier,
    BlendRegressor,
    CommitteeClassifier,
    CommitteeRegressor,
    InputError,
    TreesRegressor,
    api,
)
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.blend import sampling
from ppdm_mpi.methods.trees import holding_out, stopping
from ppdm_mpi.storage.hdf5 import write_file
from ppdm_mpi.study import census
from ppdm_mpi.study.model import KIND, VERSION, load_model, model_contents

pytestmark = pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")


def table(rows, seed=0, steps=1.0, ridge=1.0):
    """Sharp steps, which suit trees, and a slanting ridge, which suits the kernel. f and g are idle."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 7)), columns=list("abcdefg"))
    signal = 2 * steps * ((X.a > 0) * 1 + (X.b > 0.3) - 0.4) + 2 * ridge * np.sin(X.c + X.d - X.e)
    return X, 100 + 10 * (signal + 0.5 * rng.normal(size=rows))


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 20)


@pytest.fixture
def files(tmp_path):
    X, y = table(750)
    for site in range(3):
        X.assign(y=y > 110)[site::3].to_csv(tmp_path / f"site-{site}.csv", index=False)
    return sorted(tmp_path.glob("site-*.csv"))


def arrays_of(path):
    return load_model(path).predictor.stored()[1]


def test_it_beats_both_parts_and_its_figure_and_importance_hold(tmp_path):
    (X, y), (new, truth) = table(2000), table(5000, 1)
    blend, *parts = (
        kind().fit(X, y, sites=3) for kind in (BlendRegressor, CommitteeRegressor, TreesRegressor)
    )
    error, (low, high) = 1 - blend.score(new, truth), blend.summary_["validation_interval"]
    assert all(error < 1 - part.score(new, truth) for part in parts)
    assert min(blend.blend_.values()) >= 0.1 and sum(blend.blend_.values()) == pytest.approx(1)
    assert low - 0.03 < error < high
    assert np.mean(blend.predict(new) - truth) == pytest.approx(0, abs=0.6)
    np.testing.assert_array_equal(blend.S_, parts[0].S_)
    np.testing.assert_array_equal(blend.G_, parts[0].G_)

    rng, shares = np.random.default_rng(0), blend.summary_["importance"]
    shuffled = {name: new.assign(**{name: rng.permutation(new[name])}) for name in new}
    growth = {name: 1 - blend.score(rows, truth) - error for name, rows in shuffled.items()}
    assert shares == pytest.approx({name: g / sum(growth.values()) for name, g in growth.items()}, abs=0.04)

    blend.save(tmp_path / "model.h5")
    loaded = ppdm_mpi.load(tmp_path / "model.h5")
    assert type(loaded) is BlendRegressor and loaded.summary_ == blend.summary_
    np.testing.assert_array_equal(loaded.predict(new), blend.predict(new))


@pytest.mark.parametrize(("steps", "ridge", "kept"), [(0, 1, "committee"), (2, 0, "trees")])
def test_a_part_that_does_not_help_is_dropped(steps, ridge, kept):
    assert BlendRegressor().fit(*table(1200, 0, steps, ridge), sites=2).blend_[kept] == 1


def test_with_few_rows_it_is_the_committee():
    X, y = table(300)
    y = np.digitize(y, [100, 120])
    blend, committee = (kind().fit(X, y, sites=3) for kind in (BlendClassifier, CommitteeClassifier))
    assert blend.blend_ == {"committee": 1, "trees": 0} and blend.sigma_ == committee.sigma_
    np.testing.assert_allclose(blend.predict_proba(X), committee.predict_proba(X), atol=1e-9)
    assert blend.validation_error_ == committee.validation_error_


def test_a_large_run_holds_out_few_rows_and_gives_the_committee_a_sample(monkeypatch):
    for owner, name, value in [
        (census, "LARGE_ROWS", 1000),
        (holding_out, "FEWEST_ROWS", 450),
        (holding_out, "FEWEST_RARE_ROWS", 50),
        (sampling, "ROWS", 1500),
        (sampling, "SITE_ROWS", 100),
        (sampling, "CLASS_ROWS", 100),
    ]:
        monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr("ppdm_mpi.study.folds.ENOUGH_ROWS", 300)
    (X, y), (new, truth) = table(9000), table(5000, 1)
    model = BlendClassifier().fit(X.mask(X > 2.5), y > 120, sites=3)
    low, high = model.summary_["validation_interval"]
    assert model.summary_["validation"]["rows"] == pytest.approx(450, abs=60)
    assert low < 1 - model.score(new, truth > 120) < min(high, 0.16)
    assert model.summary_["kernel_features"] <= 1100 / 5 and model.S_.shape == (3, 3)
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx((truth > 120).mean(), abs=0.04)


def test_the_commands_show_both_parts(ppdm, files, tmp_path):
    model, page = tmp_path / "model.h5", tmp_path / "report.html"
    text = ppdm("train", *files, "-o", model).stdout
    found = ppdm("inspect", model, "--json").json
    assert text.startswith("Blend (committee") and "landmarks" in text and "leaves" in text
    assert found["method"] == "blend" and min(found["blend"].values()) > 0
    assert np.shape(found["S"]) == (3, 3) and np.shape(found["G"]) == (3, 2)
    ppdm("report", model, "-o", page)
    assert found["title"] in page.read_text() and "Module" in page.read_text()


@pytest.mark.parametrize("flags", [("--ridge", 0.1), ("--combiner", "rn"), ("--solver", "direct")])
def test_a_flag_of_the_committee_gives_it_alone(ppdm, files, flags):
    plan = ppdm("train", *files, *flags, "--dry-run").stdout
    assert "module" in plan and "tree" not in plan
    assert "tree" in ppdm("train", *files, "--dry-run").stdout
    assert api.Settings(basis_size=9).method == "committee" and api.Settings().method == "blend"


@pytest.mark.parametrize("topic", ["tree leaves", "committee", "blend losses"])
def test_a_run_that_broke_off_resumes_to_the_same_model(ppdm, files, monkeypatch, tmp_path, topic):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 7)
    ppdm("train", *files, "-o", tmp_path / "whole.h5")
    seen, inner = [], Federation._sum_words

    async def breaking(fed, name, words):
        if name == topic and fed.site.index == 0:
            seen.append(name)
            if len(seen) == {"tree leaves": 7, "committee": 3, "blend losses": 1}[topic]:
                raise FederationError("broken off")
        return await inner(fed, name, words)

    monkeypatch.setattr(Federation, "_sum_words", breaking)
    resumable = ("train", *files, "-o", tmp_path / "resumed.h5", "--checkpoint", tmp_path / "saved")
    assert "broken off" in ppdm(*resumable, check=False).stderr
    ppdm(*resumable)
    np.testing.assert_equal(arrays_of(tmp_path / "resumed.h5"), arrays_of(tmp_path / "whole.h5"))


@pytest.mark.mpi
@pytest.mark.slow
def test_real_ranks_give_the_model_of_one_process(ppdm, files, tmp_path, monkeypatch):
    monkeypatch.undo()
    ppdm("train", *files, "-o", tmp_path / "one.h5", "--threads", 1)
    ppdm("train", *files, "-o", tmp_path / "three.h5", "--threads", 1, ranks=3)
    np.testing.assert_equal(arrays_of(tmp_path / "three.h5"), arrays_of(tmp_path / "one.h5"))


def test_a_damaged_model_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 2)
    meta, arrays = model_contents(BlendRegressor().fit(*table(520))._model)
    parts, path = meta["predictor"]["parts"], tmp_path / "model.h5"
    for damage in (
        {"parts": {}},
        {"parts": {"trees": parts["trees"]}},
        {"parts": parts | {"trees": parts["trees"] | {"factor": -1}}},
        {"parts": parts | {"trees": parts["trees"] | {"weight": "half"}}},
        {"tuned": {"sigma": -1}},
        {"tuned": {"colour": 1}},
    ):
        write_file(path, KIND, VERSION, meta | {"predictor": meta["predictor"] | damage}, arrays)
        with pytest.raises(InputError, match="damaged"):
            load_model(path)
