"""Alarms on later rows of SKAB and ASD, beside Mahalanobis distance, PCA and IsolationForest.

Every method learns from a site's earlier rows, is set to 1% false alarms, and is judged on the later rows
without point adjustment. The defaults were chosen on the odd-numbered runs and servers, so the even ones are
the fair test.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi import CollaborativeDictionary, PpdmWarning
from ppdm_mpi.monitoring.alarms.detection import detection_figures
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

RATE = 0.01
#: The variables in a planted fault, and its size in the site's deviations.
PLANTED = ((1, 3), (1, 6), (3, 3), (3, 6))
PLANTED_ROWS, PLANTED_EVERY = 10, 60
#: The same for a lasting shift.
SHIFTS = ((1, 3), (1, 8), (2, 3), (2, 8))


class Site(NamedTuple):
    number: int
    train: Any  # a DataFrame, perhaps with a column of times
    test: Any
    labels: Floats


class Alarms(NamedTuple):
    score: Floats
    alarm: Flags
    event: Ints


def run(quick: bool = False) -> dict[str, Any]:
    folder, result = Path(os.environ.get("PPDM_DATA", "")), {}
    for name, load, time in (("skab", skab, "datetime"), ("asd", asd, None)):
        if (folder / name).is_dir():
            sites = load(folder / name)
            if quick:
                sites = [site._replace(train=site.train[-1200:]) for site in sites[:4]]
            result[name] = compare(sites, time, with_alone=name == "skab")
        else:
            result[name] = {"skipped": f"PPDM_DATA does not name a folder that holds {name}/"}
    return result


def skab(folder: Path) -> list[Site]:
    import pandas as pd

    sites = []
    for number in range(34):
        train, test = (
            pd.read_csv(folder / f"{part}-{number:02d}.csv.gz", sep=";") for part in ("train", "test")
        )
        sites.append(Site(number, train.drop(columns="anomaly"), test, test.pop("anomaly").to_numpy(float)))
    return sites


def asd(folder: Path) -> list[Site]:
    import pandas as pd

    sites = []
    for number in range(1, 13):
        with np.load(folder / f"omi-{number}.npz") as file:
            train, test = (pd.DataFrame(file[part]).add_prefix("metric ") for part in ("train", "test"))
            sites.append(Site(number, train, test, file["test_label"].astype(float)))
    return sites


def compare(sites: Sequence[Site], time: str | None, with_alone: bool) -> dict[str, Any]:
    """`with_alone` adds each site's verdict, and what going alone would really have given it."""
    ordered, plain = fitted(sites, ordered=True, time=time, compare=with_alone), fitted(sites, compare=False)
    found = {
        "time order": [alarms(ordered, site) for site in sites],
        "no order": [alarms(plain, site) for site in sites],
        **{name: [peer_alarms(peer, site) for site in sites] for name, peer in PEERS.items()},
    }
    if with_alone:
        found["time order, each site alone"] = [
            alarms(fitted([site], ordered=True, time=time, compare=False), site) for site in sites
        ]
    halves = {"all": (0, 1), "odd": (1,), "even": (0,)}
    verdicts = [comparison.verdict for comparison in ordered.comparisons_.values() if comparison]
    return {
        "alarms": {
            method: {
                half: pooled([pair for pair in zip(sites, each, strict=True) if pair[0].number % 2 in rests])
                for half, rests in halves.items()
            }
            for method, each in found.items()
        },
        "verdicts": {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))},
        "blame": {
            f"{count} by {size} deviations": planted_blame(
                {"time order": ordered, "no order": plain}, sites, count, size
            )
            for count, size in PLANTED
        },
        "shifts": {
            f"{count} by {size} deviations": pooled(
                [(site, alarms(ordered, shifted(site, count, size))) for site in sites]
            )
            for count, size in SHIFTS
        },
        "update": updating(ordered, sites),
    }


def fitted(sites: Sequence[Site], **settings: Any) -> CollaborativeDictionary:
    import pandas as pd

    names = np.concatenate([np.full(len(site.train), site.number) for site in sites])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PpdmWarning)
        return CollaborativeDictionary(**settings).fit(pd.concat([site.train for site in sites]), sites=names)


def alarms(model: CollaborativeDictionary, site: Site) -> Alarms:
    scores = model.monitor(site.test, site.number, RATE)
    return Alarms(scores.score, scores.alarm, scores.active)


def pooled(results: Sequence[tuple[Site, Alarms]]) -> dict[str, Any]:
    """F1 and the rates pool all sites' rows, as in SKAB's protocol. The AUCs are means over sites."""
    each = [detection_figures(site.labels, *found) for site, found in results]
    labels = np.concatenate([site.labels for site, _ in results])
    rows = detection_figures(labels, *map(np.concatenate, zip(*(found for _, found in results), strict=True)))
    counts = ("faults", "faults_with_alarms", "false_episodes", "faults_caught", "false_events")
    return {
        **{key: rows[key] for key in ("f1", "false_alarm_rate", "missed_alarm_rate")},
        **{key: np.mean([site[key] for site in each]) for key in ("auc", "average_precision")},
        **{key: sum(site[key] for site in each) for key in counts},
    }


def standardised(site: Site) -> tuple[Floats, Floats]:
    train, test = (part.select_dtypes("number").to_numpy(float) for part in (site.train, site.test))
    mean, std = train.mean(axis=0), np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1.0)
    return (train - mean) / std, (test - mean) / std


def mahalanobis(train: Floats) -> Callable[[Floats], Floats]:
    from sklearn.covariance import EmpiricalCovariance

    return EmpiricalCovariance().fit(train).mahalanobis


def pca(train: Floats) -> Callable[[Floats], Floats]:
    """The squared distance from the components that hold 90% of the variance."""
    from sklearn.decomposition import PCA

    model = PCA(0.9).fit(train)
    return lambda X: ((X - model.inverse_transform(model.transform(X))) ** 2).sum(axis=1)


def isolation_forest(train: Floats) -> Callable[[Floats], Floats]:
    from sklearn.ensemble import IsolationForest

    model = IsolationForest(random_state=0).fit(train)
    return lambda X: -model.score_samples(X)


PEERS = {"Mahalanobis": mahalanobis, "PCA": pca, "IsolationForest": isolation_forest}


def peer_alarms(peer: Callable[[Floats], Callable[[Floats], Floats]], site: Site) -> Alarms:
    """A peer is fitted at each site, with the 99th percentile of the training rows for a threshold."""
    train, test = standardised(site)
    scorer = peer(train)
    score = scorer(test)
    return Alarms(score, score > np.quantile(scorer(train), 1 - RATE), np.zeros(len(test), np.int64))


def planted_blame(
    models: dict[str, CollaborativeDictionary], sites: Sequence[Site], count: int, size: float
) -> dict[str, float]:
    """The share of the faulty variables that are among a row's `count` most blamed.

    Each fault shifts `count` random variables up or down, in 10 normal later rows.
    """
    hits: dict[str, list[Flags]] = {name: [] for name in (*models, "z-score")}
    for site in sites:
        rng, names = np.random.default_rng(site.number), list(site.train.select_dtypes("number"))
        std, shifts = site.train[names].std(ddof=0).to_numpy(), np.zeros((len(site.test), len(names)))
        for start in range(PLANTED_EVERY // 2, len(shifts) - PLANTED_ROWS, PLANTED_EVERY):
            if not site.labels[start - PLANTED_ROWS : start + PLANTED_ROWS].any():
                faulty = rng.choice(np.flatnonzero(std > 1e-9), count, replace=False)
                shifts[start : start + PLANTED_ROWS, faulty] = size * rng.choice([-1, 1], count)
        test, rows = site.test.copy(), shifts.any(axis=1)
        test[names] += shifts * std
        blames = {name: model.monitor(test, site.number).blame for name, model in models.items()}
        for name, blame in (blames | {"z-score": np.abs(standardised(site._replace(test=test))[1])}).items():
            worst = np.argsort(-blame[rows], axis=1)[:, :count]
            hits[name].append(np.take_along_axis(shifts[rows] != 0, worst, axis=1).ravel())
    return {name: float(np.concatenate(found).mean()) for name, found in hits.items()}


def shifted(site: Site, count: int, size: float) -> Site:
    """`count` random variables move up or down after a quarter of the later rows, and stay there."""
    rng, std = np.random.default_rng(site.number), site.train.select_dtypes("number").std(ddof=0)
    test, later = site.test.copy(), np.arange(len(site.test)) >= len(site.test) // 4
    for name in rng.choice(std.index[std > 1e-9], count, replace=False):
        test[name] += later * size * std[name] * rng.choice([-1, 1])
    return site._replace(test=test)


def updating(model: CollaborativeDictionary, sites: Sequence[Site]) -> dict[str, Any]:
    """The second half of the later rows, before and after an update on the normal rows of the first half."""
    halves = [len(site.test) // 2 for site in sites]
    later = [
        site._replace(test=site.test[n:], labels=site.labels[n:])
        for site, n in zip(sites, halves, strict=True)
    ]
    later = [site for site in later if 0 < site.labels.mean() < 1]
    before = pooled([(site, alarms(model, site)) for site in later])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PpdmWarning)
        for site, n in zip(sites, halves, strict=True):
            model.update(site.test[:n][site.labels[:n] == 0], site.number)
    return {"before": before, "after": pooled([(site, alarms(model, site)) for site in later])}
