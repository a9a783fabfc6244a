import numpy as np
import pandas as pd
import pytest

import ppdm_mpi
from ppdm_mpi import InputError, PpdmError, TreesClassifier, TreesRegressor
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.trees import boosting, growing, loops, sample, stopping, veil
from ppdm_mpi.methods.trees.growing import ABREAST, CUT_PENALTY, DEPTH, LEAF_PENALTY
from ppdm_mpi.methods.trees.veil import CLIP, UNIT
from ppdm_mpi.storage.hdf5 import write_file
from ppdm_mpi.study.model import KIND, VERSION, load_model, model_contents

pytestmark = pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")


def table(rows, seed=0):
    """A step, an interaction, a category whose levels alternate, gaps that matter, and a useless column."""
    rng = np.random.default_rng(seed)
    a, b, lab, useless = rng.normal(size=(4, rows))
    level, gap = rng.integers(12, size=rows), rng.random(rows) < 0.2
    frame = pd.DataFrame({"a": a, "b": b, "lab": np.where(gap, np.nan, lab), "useless": useless})
    frame["ward"] = np.array(list("cdefghijklmo"))[level]
    signal = 2.0 * (a > 0.5) + 2.0 * (a > 0) * (b > 0) + 2.0 * (level % 2) - 2.5 * gap - 1.7
    return frame, signal, rng


def labelled(rows, kind, seed=0):
    X, signal, rng = table(rows, seed)
    noisy = signal + 0.5 * rng.logistic(size=rows)
    return X, {
        "two": (noisy > 0).astype(int),
        "three": np.digitize(noisy, [-1, 1]),
        "number": 50 + 10 * noisy,
    }[kind]


def estimator(kind, **options):
    return (TreesRegressor if kind == "number" else TreesClassifier)(**options)


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 12)


@pytest.fixture
def files(tmp_path):
    X, y = labelled(900, "two")
    for site in range(3):
        X.assign(y=y)[site::3].to_csv(tmp_path / f"site-{site}.csv", index=False)
    return sorted(tmp_path.glob("site-*.csv"))


def same_trees(first, second):
    found, expected = (load_model(path).predictor.stored()[1] for path in (first, second))
    return all(np.array_equal(found[name], expected[name]) for name in expected)


def naive_round(codes, terms, ranges, done, outputs):
    """What a round adds to each row's scores, by masks over the pooled rows."""
    added, sizes = np.zeros((len(codes), outputs)), veil.UNLIMITED

    def step(rows, penalty=LEAF_PENALTY):
        total = terms[rows].sum(axis=0)
        return -total[:outputs] / (total[outputs : 2 * outputs] + penalty)

    def saved(rows):
        return -step(rows, CUT_PENALTY) @ terms[rows, :outputs].sum(axis=0)

    roots = growing.Level.of_roots([ranges], outputs, done)
    nodes = [(np.ones(len(codes), bool), columns, ranges[columns], 0) for columns in roots.columns]
    for depth in range(DEPTH):
        below = []
        all_cuts = (
            growing._cuts(np.array([node[2] for node in nodes]).transpose(2, 0, 1), done, depth)
            if nodes
            else []
        )
        for (rows, columns, bounds, value), cuts in zip(nodes, all_cuts, strict=True):
            best, gain = None, 1e-9
            for (j, _), cut in np.ndenumerate(cuts.T[: len(columns)]):
                left, right = rows & (codes[:, columns[j]] <= cut), rows & (codes[:, columns[j]] > cut)
                found = saved(left) + saved(right) - saved(rows)
                if min(left.sum(), right.sum()) >= sizes.leaf and found > gain + 1e-9:
                    best, gain = (j, int(cut), left, right), found
            if best is None:
                added[rows] += value
                continue
            j, cut, *sides = best
            for side, child in enumerate(sides):
                narrowed = bounds.copy()
                narrowed[j, 1 - side] = cut + side
                if child.sum() >= sizes.node and depth + 1 < DEPTH:
                    below.append((child, columns, narrowed, step(child)))
                else:
                    added[child] += step(child)
        nodes = below
    return added * (boosting.FIRST_RATE + done * boosting.RATE_STEP) / ABREAST


@pytest.mark.parametrize("kind", ["two", "three", "number"])
def test_without_noise_three_sites_grow_the_trees_of_a_naive_reference(monkeypatch, kind):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 2)
    monkeypatch.setattr(veil, "UNLIMITED", growing.Sizes(90, 25))
    X, y = labelled(300, kind)
    model = estimator(kind, allow_row_sharing=True).fit(X, y, sites=3)
    trees = model._model.predictor
    codes, found = trees.coding.codes(model._rows(X)), np.zeros((300, trees.forest.values.shape[1]))
    trees.forest.add_to(found, codes)

    if kind == "number":
        wanted, start = ((y - y.mean()) / y.std())[:, None], np.zeros(1)
    else:
        wanted, start = np.eye(y.max() + 1)[y], np.log(np.bincount(y) + 0.5)
        wanted, start = (wanted[:, 1:], np.diff(start)) if kind == "two" else (wanted, start)
    scores = np.tile(start, (300, 1))
    for done in range(2):
        odds = np.exp(scores)
        p = odds / (odds.sum(axis=1, keepdims=True) + (kind == "two"))
        terms = np.c_[scores - wanted, np.ones(300)] if kind == "number" else np.c_[p - wanted, p * (1 - p)]
        unit = np.sqrt(np.square(terms).mean(axis=0)) / UNIT
        terms = np.rint(terms / unit).clip(-CLIP * UNIT, CLIP * UNIT) * unit
        scores += naive_round(codes, terms, trees.coding.ranges, done, len(start))
    assert trees.forest.depth >= 3
    # The product takes its derivatives in float32, which now and then rounds a term to the next unit.
    np.testing.assert_allclose(found, scores - start, atol=1e-4)


@pytest.mark.parametrize("kind", ["two", "three", "number"])
def test_the_model_is_good_and_its_figures_hold_on_new_rows(monkeypatch, kind, tmp_path):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 25)
    (X, y), (new, truth) = labelled(3000, kind), labelled(4000, kind, 1)
    model = estimator(kind).fit(X, y, sites=3)
    error, (low, high) = 1 - model.score(new, truth), model.summary_["validation_interval"]
    # The best that can be had is 0.146, 0.169 and 0.163.
    assert error < {"two": 0.18, "three": 0.21, "number": 0.21}[kind]
    assert low - 0.01 < error < high + 0.01
    shares = model.summary_["importance"]
    assert list(shares)[-1] == "useless" and min(shares["ward"], shares["lab"]) > 0.1
    if kind != "number":
        p = model.predict_proba(new)
        assert p.mean(axis=0) == pytest.approx(np.bincount(truth) / len(truth), abs=0.025)
        for part in np.array_split(p.max(axis=1).argsort(), 2):
            hits = p[part].argmax(axis=1) == truth[part]
            assert p[part].max(axis=1).mean() == pytest.approx(hits.mean(), abs=0.07)
    model.save(tmp_path / "model.h5")
    loaded = ppdm_mpi.load(tmp_path / "model.h5")
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))


def test_a_rare_event_gets_its_share_of_the_probability(few_rounds):
    X, signal, rng = table(5000)
    y = signal + rng.logistic(size=5000) > 6
    p = TreesClassifier().fit(X, y, sites=3).predict_proba(table(5000, 1)[0])[:, 1]
    assert y.mean() < 0.03 and p.mean() == pytest.approx(y.mean(), rel=0.3)


def test_many_useless_levels_do_not_flatter_the_figure(few_rounds):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": [f"c{k}x" for k in rng.integers(100, size=2000)], "x": rng.normal(size=2000)})
    model = TreesRegressor(allow_row_sharing=True).fit(X, rng.normal(size=2000), sites=2)
    assert len(model.summary_["features"]) > 90 and model.validation_error_ > 0.99


def test_a_gap_that_training_never_had_counts_as_the_median(few_rounds):
    X = np.random.default_rng(0).normal(size=(600, 2))
    model = TreesRegressor().fit(X, X[:, 0] + 0.1 * X[:, 1])
    assert abs(model.predict([[np.nan, 0.0]])[0]) < 0.2


@pytest.mark.parametrize("sizes", [(400, 400), (300, 300, 300, 4), (8,) * 40])
def test_the_noise_holds_when_a_site_takes_out_its_own_part(monkeypatch, sizes):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 1)
    noise, noisy = {}, veil.Veil.noisy

    def noting(self, cells, *step):
        sent = noisy(self, cells, *step)
        if step == (1.0, 0, 0):
            noise[id(self)] = (sent - cells).reshape(2, -1).T
        return sent

    monkeypatch.setattr(veil.Veil, "noisy", noting)
    X = np.random.default_rng(0).normal(size=(sum(sizes), 5))
    TreesRegressor().fit(X, X[:, 0] + X[:, 1] ** 2, sites=np.repeat(np.arange(len(sizes)), sizes))
    assert len(noise) == len(sizes)
    for own in noise.values():
        left = (sum(noise.values()) - own).std(axis=0) / UNIT
        assert (left > [7.8, 27]).all() and (left < [12.9, 46]).all()
    # The rows of a tiny site can be guessed, so no noise may follow from them.
    assert sum(not own.any() for own in noise.values()) == sizes.count(4)


def test_other_sums_get_other_noise_and_each_tree_its_own_sample():
    mine, theirs = (veil.Veil(veil.LIMITED, 0.7, np.full(2, 768.0), np.array([k], "u8")) for k in (1, 2))
    cells = np.zeros((2, 500), np.int32)
    changed = cells.copy()
    changed[0, 0] = 1
    assert np.array_equal(mine.noisy(cells, 1, 0), mine.noisy(cells, 1, 0))
    for other in (mine.noisy(changed, 1, 0), mine.noisy(cells, 1, 1), theirs.noisy(cells, 1, 0)):
        assert abs(np.corrcoef(other.ravel(), mine.noisy(cells, 1, 0).ravel())[0, 1]) < 0.15
    samples = mine.samples([1000], 0)
    assert list(map(len, samples)) == pytest.approx([700] * ABREAST, abs=60)
    assert len({rows.tobytes() for rows in samples}) == ABREAST
    assert not np.array_equal(samples[0], theirs.samples([1000], 0)[0])


def test_leaves_are_fitted_to_all_rows_where_cuts_are_chosen_on_a_sample(monkeypatch, tmp_path):
    monkeypatch.setattr(veil, "MOST_ROWS", 500)
    monkeypatch.setattr(sample, "_TILE_ROWS", 300)
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 1)
    X, y = labelled(2000, "number")
    X = X[["a", "b"]].to_numpy()
    TreesRegressor(allow_row_sharing=True).fit(X, y, sites=3).save(tmp_path / "model.h5")
    trees = load_model(tmp_path / "model.h5").predictor
    forest, residuals = trees.forest, (y - y.mean()) / y.std()
    rows, sums = np.zeros((2, len(forest.links)))
    for root in forest.roots:
        reached = loops._leaves_reached(trees.coding.codes(X), root, forest.links, forest.depth)
        np.add.at(rows, reached, 1)
        np.add.at(sums, reached, residuals)
    assert np.array_equal(forest.rows, rows)
    steps = boosting.FIRST_RATE / ABREAST * sums / (rows + LEAF_PENALTY)
    assert forest.values[:, 0] == pytest.approx(steps, abs=1e-4)


def test_boosting_stops_before_a_rows_error_shows_that_it_took_part(monkeypatch):
    def auc():
        X = np.random.default_rng(0).normal(size=(2600, 10))
        y = np.sin(2 * X).sum(axis=1)
        errors = np.abs(TreesRegressor().fit(X[:600], y[:600], sites=2).predict(X) - y)
        return (errors[:600, None] < errors[600:]).mean()

    assert auc() < 0.67
    monkeypatch.setattr(stopping, "WIDEST_GAP", 99)
    assert auc() > 0.7


def test_no_small_node_is_summed(monkeypatch, few_rounds):
    smallest, split = [], growing.Level.split

    def noting(self, cells, units, sizes):
        smallest.append(cells[-1].sum(axis=0).mean(axis=1).min() / UNIT)
        return split(self, cells, units, sizes)

    monkeypatch.setattr(growing.Level, "split", noting)
    # The rule goes by the noisy sizes, which the usual noise would part too far from the true ones.
    monkeypatch.setattr(veil, "COUNT_NOISE", 1.0)
    TreesClassifier().fit(*labelled(1500, "two"), sites=2)
    # A site can isolate half of a node.
    assert min(smallest) == pytest.approx(2 * veil.ISOLABLE_ROWS, abs=15)


def test_too_few_rows_are_refused_with_the_other_methods(few_rounds):
    X, y = labelled(120, "two")
    with pytest.raises(
        PpdmError, match=r"120 rows, too few for any split.*limits.*Committee, PooledRidge or Linear"
    ):
        TreesClassifier().fit(X, y, sites=3)
    assert TreesClassifier(allow_row_sharing=True).fit(X, y, sites=3).score(X, y) > 0.8


def test_the_commands_take_trees(ppdm, files, few_rounds, tmp_path):
    model, results, page = (tmp_path / name for name in ("model.h5", "results.json", "report.html"))
    text = ppdm("train", *files, "--method", "trees", "-o", model).stdout
    assert text.startswith("Boosted trees: 3 sites, 900 rows") and "Most important" in text
    found = ppdm("inspect", model, "--json").json
    assert found["leaves"] > 2 * found["trees"] > 0 and "each leaf" in " ".join(found["disclosure"])
    validated = ppdm("validate", *files, "--method", "trees", "--folds", 3, "-o", results, "--json").json
    assert validated["accuracy"] == pytest.approx(1 - found["validation_error"], abs=0.05)
    ppdm("report", model, "--results", results, "-o", page)
    assert "Boosted trees" in page.read_text()
    refused = ppdm("train", *files, "--method", "trees", "--ridge", 1, "-o", model, check=False)
    assert "--ridge does not apply to --method trees" in refused.stderr


def test_a_run_that_broke_off_resumes_to_the_same_model(ppdm, files, few_rounds, monkeypatch, tmp_path):
    train, sums, count = ("train", *files, "--method", "trees", "-o"), [], Federation.sum_counts

    async def counting(fed, release, values, **more):
        if release.topic == boosting.CELL_SUMS.topic and fed.site.index == 0:
            sums.append(release)
            if len(sums) == last:
                raise FederationError("broken off")
        return await count(fed, release, values, **more)

    monkeypatch.setattr(Federation, "sum_counts", counting)
    last = None
    ppdm(*train, tmp_path / "whole.h5")
    whole, resumable = len(sums), (*train, tmp_path / "resumed.h5", "--checkpoint", tmp_path / "saved")
    last = whole + whole * 2 // 3
    assert "broken off" in ppdm(*resumable, check=False).stderr
    ppdm(*resumable)
    assert len(sums) - last < whole * 2 // 3
    assert same_trees(tmp_path / "resumed.h5", tmp_path / "whole.h5")


def test_numpy_and_tiles_on_threads_give_the_same_model(ppdm, files, monkeypatch, tmp_path):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 3)
    ppdm("train", *files, "--method", "trees", "-o", tmp_path / "first.h5", "--threads", 1)
    monkeypatch.setattr(loops, "compiled", None)
    monkeypatch.setattr(sample, "_TILE_ROWS", 900)
    ppdm("train", *files, "--method", "trees", "-o", tmp_path / "second.h5", "--threads", 2)
    assert same_trees(tmp_path / "first.h5", tmp_path / "second.h5")


@pytest.mark.mpi
def test_real_ranks_give_the_model_of_one_process(ppdm, files, tmp_path):
    ppdm("train", *files, "--method", "trees", "-o", tmp_path / "one.h5")
    ppdm("train", *files, "--method", "trees", "-o", tmp_path / "two.h5", ranks=2)
    assert same_trees(tmp_path / "one.h5", tmp_path / "two.h5")


def test_a_damaged_model_is_refused(few_rounds, tmp_path):
    meta, arrays = model_contents(TreesClassifier().fit(*labelled(300, "two"))._model)

    def changed(name, place, value):
        array = arrays[name].copy()
        array[place] = value
        return {name: array}

    nodes, path = len(arrays["links"]), tmp_path / "model.h5"
    for damage in (
        changed("links", (0, 0), 99),
        changed("links", (0, 1), 300),
        *(changed("links", (0, 2), child) for child in (-1, 0, nodes - 1, nodes)),
        changed("roots", 0, nodes),
        changed("values", 0, 1e308),
        changed("rows", -1, 0),
        *(changed("depth", 0, depth) for depth in (1, 10**9)),
        changed("columns", (0, 0), 99),
        changed("columns", (-1, 1), 16),
        changed("edges", 0, 1e9),
        {"links": arrays["links"] + 0.5},
        *({name: arrays[name][:0]} for name in ("links", "roots", "values", "columns", "codes", "shift")),
    ):
        write_file(path, KIND, VERSION, meta, arrays | damage)
        with pytest.raises(InputError, match="damaged"):
            load_model(path)
