"""Patients at several sites, with an outcome of every kind."""

import numpy as np
import pandas as pd

SURVIVAL = ("--task", "survival", "--time", "days", "--label", "died")


def cohort(rows=360, seed=0):
    """Times are whole, so many are tied, and each of the three sites has a baseline of its own."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(60, 10, rows).round(1),
            "sex": rng.choice(["f", "m"], rows),
            "chol": rng.lognormal(5, 0.3, rows).round(),
            "ward": rng.choice(list("abc"), rows),
            "hospital": rng.permutation(np.arange(rows) % 3),
        }
    )
    risk = (
        0.04 * (frame.age - 60) + 0.6 * (frame.sex == "m") - 0.5 * (frame.ward == "c") + 0.2 * frame.hospital
    )
    event, censoring = rng.exponential(20 * np.exp(-risk)), rng.uniform(0, 50, rows)
    years = rng.uniform(0.5, 4, rows)
    return frame.assign(
        days=np.minimum(event, censoring).round(),
        died=(event <= censoring) * 1,
        weight=rng.uniform(0.5, 3, rows),
        years=years,
        visits=rng.poisson(years * np.exp(risk)),
        pressure=120 + 10 * risk + 5 * rng.normal(size=rows),
    )


def write_sites(folder, frame, *columns):
    """A file for each hospital, with these columns or with all but that one."""
    for site, rows in frame.groupby("hospital"):
        rows[list(columns) or rows.columns.drop("hospital")].to_csv(folder / f"site-{site}.csv", index=False)
    return sorted(folder.glob("site-*.csv"))


def estimates(coefficients):
    return np.array([[each["estimate"], each["std_error"]] for each in coefficients.values()])
