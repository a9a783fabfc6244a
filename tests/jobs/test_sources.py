import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi.data.labels import labelled_rows
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, load_site
from ppdm_mpi.jobs.streaming import stream_encoded
from tests.data.forms import FORMS, NUMERIC_FORMS, read_encoded, sample

QUICK = ("--sigma", 2, "--ridge", 0.01, "--basis-size", 16)


def load(*files, sites=None, warn=lambda text: None):
    sources = Sources(files, sites)
    return run_sites(
        sources.count,
        lambda fed: load_site(fed, sources),
        RunOptions(on_warning=warn, threads=1, allow_row_sharing=True),
    ).results


def save(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def schema(tmp_path):
    return load(save(sample(), tmp_path / "train.csv"))[0].schema


@pytest.mark.parametrize(("forms", "text"), [(FORMS, True), (NUMERIC_FORMS, False)])
def test_saving_a_file_another_way_changes_nothing_for_training_or_prediction(tmp_path, forms, text):
    frames = [sample(seed=site, text=text) for site in range(3)]
    files = [save(frame, tmp_path / f"{site}.csv") for site, frame in enumerate(frames)]
    clean = load(*files)
    for name, write in forms.items():
        for site in (0, 1):
            write(frames[site], path := tmp_path / "other")
            found = load(*files[:site], path, *files[site + 1 :])
            for i in range(3):
                assert np.array_equal(found[i].X, clean[i].X), name
                assert np.array_equal(found[i].y, clean[i].y), name
            for schema, file in ((clean[0].schema, path), (found[0].schema, files[site])):
                assert np.array_equal(read_encoded(file, schema, ColumnOptions()), clean[site].X), name


@pytest.mark.parametrize("site", [0, 1])
def test_shuffling_a_sites_rows_and_columns_leaves_the_scores(tmp_path, ppdm, site):
    files = [save(sample(seed=i), tmp_path / f"{i}.csv") for i in range(3)]

    def scores():
        ppdm("train", *files, "-o", tmp_path / "m.h5")
        ppdm("predict", tmp_path / "m.h5", files[2], "-o", tmp_path / "out.csv")
        return pd.read_csv(tmp_path / "out.csv").select_dtypes("number").to_numpy()

    before = scores()
    save(sample(seed=site).sample(frac=1, random_state=0).iloc[:, ::-1], files[site])
    assert before.std() > 0.01
    np.testing.assert_allclose(scores(), before, atol=1e-8)


def test_libsvm_sites_may_mention_different_columns(tmp_path):
    (tmp_path / "a").write_text("1 1:1 2:2\n-1 1:3\n" * 3)
    (tmp_path / "b").write_text("1 2:5 4:6\n-1 4:7\n" * 3)
    (tmp_path / "from-0").write_text("1 0:1 1:2\n-1 0:3\n" * 3)
    found = load(tmp_path / "a", tmp_path / "b")
    assert found[0].X[:2].tolist() == [[1, 2, 0, 0], [3, 0, 0, 0]]
    assert found[1].X[:2].tolist() == [[0, 5, 0, 6], [0, 0, 0, 7]]
    assert np.array_equal(read_encoded(tmp_path / "a", found[0].schema, ColumnOptions()), found[0].X)
    with pytest.raises(InputError, match="another start"):
        load(tmp_path / "a", tmp_path / "from-0")


def test_patterns_and_counts(tmp_path):
    for site, name in enumerate(("site-0.csv", "site-001.csv")):
        save(sample(20 + site), tmp_path / name)
    pattern = tmp_path / "site-{site}.csv"
    assert [len(data.X) for data in load(pattern, sites=2).values()] == [20, 21]
    assert sorted(len(data.X) for data in load(tmp_path / "site-001.csv", sites=2).values()) == [10, 11]
    with pytest.raises(InputError, match=r"site 2, .*site-2\.csv: .*No such file"):
        load(pattern, sites=3)
    with pytest.raises(InputError, match="needs --sites"):
        Sources([pattern])
    with pytest.raises(InputError, match="there are 2 files"):
        Sources(["a", "b"], 3)


def test_new_rows_may_lack_the_label_and_hold_unseen_categories(tmp_path, schema):
    (tmp_path / "new.csv").write_text("id,ward,visits,Weight,dose\n007,attic,1,2,3\n1e3,EAST WING,,5,6\n")
    warnings = []
    (batch,) = stream_encoded(tmp_path / "new.csv", schema, keep=["id"], warn=warnings.append)
    fill = {column.name: list(column.fill) for column in schema.columns}
    assert batch.X.tolist() == [[3, 2, 1, *fill["ward"]], [6, 5, *fill["visits"], 1, 0, 0]]
    assert batch.kept == {"id": ["007", "1e3"]}
    assert ["'attic'" in warning for warning in warnings] == [True]
    with pytest.raises(InputError, match="needs the column 'dose'"):
        read_encoded(save(sample().drop(columns="dose"), tmp_path / "new.csv"), schema, ColumnOptions())


def test_a_label_that_the_model_does_not_know_is_marked(tmp_path, schema):
    table = read_table(save(sample(9).assign(outcome=["well", "SICK", "cured"] * 3), tmp_path / "test.csv"))
    warnings = []
    assert labelled_rows(table, schema, ColumnOptions(), warnings.append).y.tolist() == [1, 0, -1] * 3
    assert "does not know the label 'cured'" in warnings[0]


def test_loading_needs_under_twice_the_data_and_streaming_far_less(tmp_path, monkeypatch):
    monkeypatch.setattr("ppdm_mpi.data.readers.bytestream.BLOCK_BYTES", 1 << 18)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 19)).round(4)).add_prefix("x")
    head, rows = frame.assign(outcome=["a", "b"] * 500).to_csv(index=False).split("\n", 1)
    (path := tmp_path / "big.csv").write_text(f"{head}\n{rows * 250}")
    tracemalloc.start()
    try:
        schema = load(path)[0].schema
        loading = tracemalloc.get_traced_memory()[1]
        held = tracemalloc.get_traced_memory()[0]
        streaming = max(tracemalloc.get_traced_memory()[0] - held for _ in stream_encoded(path, schema))
    finally:
        tracemalloc.stop()
    assert 40e6 < loading < 2 * 40e6
    assert streaming < 40e6 / 4


def test_published_files_are_read_as_expected_and_train(tmp_path, ppdm, shared_data):
    for name, right in json.loads((shared_data / "raw/expected.json").read_text()).items():
        arguments = [shared_data / "raw" / name, "--sites", 3, "--label", right["label"], "--json"]
        arguments += [f"--drop={column}" for column in right["not_features"]]
        arguments.append("--allow-row-sharing")  # or rare classes would sit out
        found = ppdm("stats", *arguments).json
        columns = found["columns"]
        assert (found["rows"], len(columns)) == (right["rows"], right["features"]), name
        assert found["classes"] == right["class_counts"], name
        assert [c for c in columns if "categories" in columns[c]] == right["text_features"], name
        assert sum(found["rows"] - c["count"] for c in columns.values()) == right["missing_feature_cells"], (
            name
        )
        assert ppdm("train", *arguments, *QUICK, "-o", tmp_path / "m.h5").json["rows"] == right["rows"]


def test_the_four_hospitals_train_as_they_are(tmp_path, ppdm, shared_data):
    files = sorted((shared_data / "heart").glob("processed.*.data"))
    found = ppdm("train", *files, *QUICK, "-o", tmp_path / "m.h5", "--json").json
    assert (found["sites"], found["rows"]) == (4, 920)
