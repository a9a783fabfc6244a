"""Dates, and categories of many levels, as features."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi.data.dates import DateReader, seconds_of
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.study import folds
from ppdm_mpi.study.model import load_model

LINEAR = ("--method", "linear", "--task", "regress")


@pytest.fixture
def train(ppdm, tmp_path):
    """Train on a frame at four sites, or on a frame for each site. Gives the summary and the model."""

    def run(frames, *flags):
        for site, frame in enumerate(frames if isinstance(frames, list) else [frames]):
            frame.to_csv(tmp_path / f"{site}.csv", index=False)
        files = [*sorted(tmp_path.glob("[0-9].csv")), *(() if isinstance(frames, list) else ("--sites", 4))]
        done = ppdm("train", *files, *flags, "-o", tmp_path / "model.h5", "--json")
        return json.loads(done.stdout), load_model(tmp_path / "model.h5")

    return run


@pytest.fixture
def predict(ppdm, tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "new.csv", index=False)
        return pd.read_csv(
            io.StringIO(ppdm("predict", tmp_path / "model.h5", tmp_path / "new.csv", *flags).stdout)
        )

    return run


def rmse(found, frame):
    return float(np.sqrt(np.mean((found.prediction.to_numpy() - frame.y.to_numpy()) ** 2)))


def read(*cells, reader=None, usual=None):
    years = (reader or DateReader()).read(Table.from_arrays(pd.DataFrame({"when": cells})), 0, usual)
    return [None if np.isnan(s) else str(np.datetime64(int(s), "s")) for s in seconds_of(years)]


def test_dates_are_read_by_the_clock_as_it_is_written():
    same = [
        "2021-03-14 15:09:00",
        "2021-03-14T15:09:00.25+09:00",
        "2021-03-14 15:09 CET",
        "14.03.2021 15:09",
        "14 Mar 2021, 3:09 PM",
        "March 14, 2021 15:09",
    ]
    assert read(*same) == ["2021-03-14T15:09:00"] * len(same)
    assert read("12:30 am", "24:00") == ["1970-01-01T00:30:00", "1970-01-02T00:00:00"]
    assert read("9999-12-31", "0000-00-00", "1900-01-01", "unknown", "") == [None] * 5
    assert read("25/12/65") == ["1965-12-25T00:00:00"]
    with pytest.raises(InputError, match="'2021-02-30', which is not a date"):
        read("2021-02-03", "2021-02-30")


def test_a_file_has_one_order_of_day_and_month():
    reader = DateReader()
    assert read("3/25/2021", reader=reader) + read("3/4/2021", reader=reader, usual="day-first") == [
        "2021-03-25T00:00:00",
        "2021-03-04T00:00:00",
    ]
    with pytest.raises(InputError, match="with the month first"):
        read("25/3/2021", reader=reader)
    with pytest.raises(InputError, match="may come first or second"):
        read("3/4/2021")
    assert read("3/4/2021", usual="day-first") == ["2021-04-03T00:00:00"]


def visits(rows, start, days, seed):
    rng = np.random.default_rng(seed)
    when = pd.Timestamp(start) + pd.to_timedelta(rng.integers(days * 1440, size=rows), "min")
    years, x = (when - pd.Timestamp("2020")).days / 365.25, rng.normal(size=rows).round(3)
    y = x + 0.5 * years + 2 * (when.weekday == 5) + 2 * (when.month == 12) + (when.hour < 6)
    return pd.DataFrame({"when": when, "x": x, "y": (y + 0.3 * rng.normal(size=rows)).to_numpy().round(3)})


def test_sites_that_write_dates_differently_find_the_trend_and_the_cycles(train, predict):
    forms = ["%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"]
    sites = [visits(400, "2020", 1096, seed) for seed in range(3)]
    written = [site.assign(when=site.when.dt.strftime(form)) for site, form in zip(sites, forms, strict=True)]
    summary, _ = train(written, *LINEAR)
    estimates = {name: term["estimate"] for name, term in summary["coefficients"].items()}
    names = ["when (trend)", "when (weekday)=Sat", "when (weekday)=Sun", "when (month)=Dec", "when (hour)=12"]
    assert [estimates[name] for name in names] == pytest.approx([0.5, 2, 0, 2, -1], abs=0.15)
    later = visits(300, "2023", 90, 9)
    assert rmse(found := predict(later), later) < 0.35 and not found.unfamiliar.any()
    # The trend stays level beyond the training period. Both days are Mondays in January.
    far = predict(pd.DataFrame({"when": ["2024-01-08", "2091-01-08"], "x": 0}))
    assert far.prediction[0] == far.prediction[1]


@pytest.mark.parametrize("order", ["shuffled", "sorted", "in runs"])
def test_a_stamp_on_each_row_changes_neither_the_model_nor_its_figure(train, order):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(600, 2)).round(3)
    noise = rng.normal(size=60).repeat(10) if order == "in runs" else rng.normal(size=600)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": (x[:, 0] + noise > 0).astype(int)})
    frame = frame.sort_values("y") if order == "sorted" else frame
    plain, _ = train(frame, "--method", "linear")
    frame.insert(0, "saved", pd.date_range("2024", periods=600, freq="7min"))
    stamped, model = train(frame, "--method", "linear")
    assert (stamped["coefficients"], stamped["validation"]) == (plain["coefficients"], plain["validation"])
    assert "'saved'" in model.schema.warnings[-1]


def homes(rows, levels, seed, effect=1.0):
    rng = np.random.default_rng(seed)
    codes, x = rng.integers(levels, size=rows), rng.normal(size=rows).round(3)
    y = x + effect * np.random.default_rng(0).normal(size=levels)[codes] + rng.normal(size=rows)
    return pd.DataFrame({"zip": [f"Z{code}" for code in codes], "x": x, "y": y.round(3)})


@pytest.mark.parametrize("method", ["linear", pytest.param("trees", marks=pytest.mark.slow)])
def test_postcodes_help_in_one_column_and_the_figure_is_true(train, predict, method):
    summary, model = train(homes(6000, 300, 1), "--task", "regress", "--method", method)
    assert model.schema.features == ("zip (mean outcome)", "x")
    new = homes(4000, 300, 2)
    assert rmse(predict(new), new) < 1.15  # without the postcodes it is 1.41
    assert summary["validation"]["rmse"] == pytest.approx(rmse(predict(new), new), rel=0.06)
    unseen = predict(pd.DataFrame({"zip": ["nowhere", None], "x": 0}))
    assert unseen.prediction[0] == unseen.prediction[1] == pytest.approx(0, abs=0.5)


def test_level_means_would_bias_the_other_effects_so_no_interval_is_given(train, ppdm, tmp_path):
    frame = homes(15000, 300, 1)
    richer = frame.zip.str[1:].astype(int) % 3
    summary, _ = train(frame.assign(x=frame.x + richer, y=frame.y + richer), *LINEAR)
    assert summary["coefficients"]["x"]["estimate"] < 0.9  # the true effect is 1
    assert not any(each["interval"] or each["p_value"] for each in summary["coefficients"].values())
    ppdm("report", tmp_path / "model.h5", "-o", tmp_path / "page.html")
    for text in ppdm("inspect", tmp_path / "model.h5").stdout, (tmp_path / "page.html").read_text():
        assert "serve prediction" in text and "std error" not in text


def test_a_useless_wide_column_is_left_out_even_if_rows_have_copies(train):
    frame = homes(2000, 400, 1, effect=0)
    frame = pd.concat([frame] * 3)
    summary, model = train(frame, *LINEAR, "--accept", "rows")
    assert model.schema.inputs == ["x"] and summary["validation"]["rmse"] > 0.93


def test_no_rare_level_is_named_and_no_thin_cell_is_summed(train, monkeypatch):
    frame, named, parts = homes(5000, 300, 1), set(), []
    frame.loc[:399, "zip"] = [f"lone{row}" for row in range(400)]
    gather, sum_counts = Federation.gather, Federation.sum_counts

    def watch_names(fed, release, value):
        named.update(value.get("zip", ()) if release.topic == "labels and categories" else ())
        return gather(fed, release, value)

    def watch_cells(fed, release, values):
        parts.extend([values] if release.topic == "outcomes by level" else [])
        return sum_counts(fed, release, values)

    monkeypatch.setattr(Federation, "gather", watch_names)
    monkeypatch.setattr(Federation, "sum_counts", watch_cells)
    train(frame, *LINEAR)
    assert len(named) > 250 and not any(name.startswith("lone") for name in named)
    outside = np.sum(parts, axis=0) - parts
    assert len(parts) == 4 and outside[outside > 0].min() == 5


def test_rows_that_differ_only_in_their_dates_or_labels_need_be_no_copies(train):
    frame = homes(2000, 80, 1).assign(y=lambda f: f.y - f.x).drop(columns="x")
    frame.insert(0, "day", visits(2000, "2020", 700, 0).when)
    summary, _ = train(frame.assign(y=frame.y + 2 * (frame.day.dt.weekday == 0)), *LINEAR)
    assert summary["validation"]["rmse"] < 1.15  # for unseen postcodes it is 1.41
    summary, _ = train(homes(6000, 300, 1).assign(y=lambda f: f.y - f.x).drop(columns="x"), *LINEAR)
    assert summary["validation"]["rmse"] < 1.2


def test_copies_share_a_fold_whatever_their_stamps(train, monkeypatch):
    found, assign = [], folds._assign_folds
    monkeypatch.setattr(folds, "_assign_folds", lambda *given: found.append(given[1]) or assign(*given))
    frame = pd.concat([visits(200, "2020", 700, 0).assign(z=np.random.default_rng(0).random(200))] * 3)
    train(frame.assign(when=frame.when + pd.to_timedelta(np.arange(600), "s")), *LINEAR)
    assert len(np.unique(np.concatenate(found[-4:]))) == 200
