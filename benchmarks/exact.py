"""Exact modules and kernel prediction against scikit-learn's and himalaya's kernel ridge, and bare LAPACK."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import compare, isolated, plot_seconds, timed
from ppdm_mpi.methods.kernel.networks.exact import fit_exact
from ppdm_mpi.methods.kernel.networks.kernel import Kernel, KernelModel
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.networks.winners import winners
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.outcomes.targets import Classes

FEATURES = 16
SIGMA, RIDGE = 3.0, 1e-5
LETTER = {"sigma": 2.0, "ridge": 1e-5}


def run(quick: bool = False) -> dict[str, Any]:
    rows, queries, rounds = (1500, 3000, 1) if quick else (8000, 20_000, 3)
    with tempfile.TemporaryDirectory() as folder:
        weights = f"{folder}/weights.npy"
        isolated(write_reference, rows, weights)
        fits = {
            "ppdm": (fit, rows, weights, "ppdm", "float64"),
            **{
                f"{peer} {dtype}": (fit, rows, weights, peer, dtype)
                for peer in ("KernelRidge", "himalaya CG")
                for dtype in ("float64", "float32")
            },
            # In float32 this solver's eigendecomposition runs for many minutes.
            "himalaya default float64": (fit, rows, weights, "himalaya", "float64"),
            **{f"potrf alone {dtype}": (bare_cholesky, rows, dtype) for dtype in ("float64", "float32")},
        }
        predictions = {
            name: (predict, rows, queries, weights, name, "float64")
            for name in ("ppdm classes", "ppdm scores")
        }
        for peer, dtype in ((p, t) for p in ("KernelRidge", "himalaya") for t in ("float64", "float32")):
            predictions[f"{peer} {dtype}"] = (predict, rows, queries, weights, peer, dtype)
        predictions["ppdm scores, 5 times the rows"] = (
            predict,
            rows,
            5 * queries,
            weights,
            "ppdm scores",
            "float64",
        )
        result = {
            f"Exact module, {rows:,} × {FEATURES}": compare(fits, rounds),
            f"Prediction, {queries:,} × {rows:,}": compare(predictions, rounds),
        }
    letter = {
        "ppdm": (letter_committee,),
        **{f"KernelRidge {t}": (letter_peer, t) for t in ("float64", "float32")},
    }
    wanted = data.LETTER.exists() and not quick
    skipped = {"skipped": "it needs a full run, and large/letter.csv under PPDM_DATA"}
    return result | {"Letter, 8 exact modules against one": compare(letter, 2) if wanted else skipped}


def plot(result: dict[str, Any], folder: Path) -> None:
    plot_seconds(result, folder / "exact.png")


def _peer(name: str, rows: int, sigma: float = SIGMA, ridge: float = RIDGE) -> Any:
    if name == "KernelRidge":
        from sklearn.kernel_ridge import KernelRidge

        return KernelRidge(alpha=rows * ridge, kernel="rbf", gamma=0.5 / sigma**2)
    from himalaya.kernel_ridge import KernelRidge

    solver = {"solver": "conjugate_gradient", "solver_params": {"tol": 1e-7, "max_iter": 1000}}
    chosen = solver if name.endswith("CG") else {}
    return KernelRidge(rows * ridge, "rbf", {"gamma": 0.5 / sigma**2}, warn=False, **chosen)


def write_reference(rows: int, path: str) -> dict[str, Any]:
    X, y = data.generated(rows, FEATURES)
    np.save(path, _peer("KernelRidge", rows).fit(X, np.eye(data.CLASSES)[y]).dual_coef_)
    return {}


def fit(rows: int, reference: str, name: str, dtype: str) -> dict[str, Any]:
    """`error` is relative to the weights of KernelRidge in float64."""
    X, y = data.generated(rows, FEATURES)
    if name == "ppdm":
        with use_threads(None):
            seconds, found = timed(
                lambda: fit_exact(Rows(X, y, Classes(np.ones(data.CLASSES)), np.arange(0)), SIGMA, RIDGE)
            )
        weights = found[0].weights
    else:
        peer, Y = _peer(name, rows), np.eye(data.CLASSES, dtype=dtype)[y]
        seconds, weights = timed(lambda: peer.fit(X.astype(dtype), Y).dual_coef_)
    return {"seconds": seconds, "error": _relative(weights, np.load(reference))}


def bare_cholesky(rows: int, dtype: str) -> dict[str, Any]:
    from scipy.linalg import get_lapack_funcs

    K = Kernel(data.generated(rows, FEATURES)[0], SIGMA, dtype).matrix(data.generated(rows, FEATURES)[0])
    np.fill_diagonal(K, 1 + rows * RIDGE)
    potrf = get_lapack_funcs("potrf", [K])
    return {"seconds": timed(lambda: potrf(K.T, overwrite_a=True, clean=False))[0]}


def predict(rows: int, queries: int, reference: str, name: str, dtype: str) -> dict[str, Any]:
    """`error` is relative to a plain float64 evaluation, on the first rows; `changed` counts classes."""
    X, (Q, _), W = data.generated(rows, FEATURES)[0], data.generated(queries, FEATURES, 1), np.load(reference)
    network = KernelModel(X, W, SIGMA)
    if name == "ppdm classes":
        with use_threads(None):
            seconds, chosen = timed(lambda: winners(network, Q, data.CLASSES)[:, 0])
            return {"seconds": seconds, "changed": int(np.sum(chosen != network.outputs(Q).argmax(axis=1)))}
    if name == "ppdm scores":
        with use_threads(None):
            seconds, scores = timed(lambda: network.outputs(Q))
    else:
        peer = _peer(name, rows).fit(X[:9].astype(dtype), W[:9].astype(dtype))
        peer.X_fit_, peer.dual_coef_ = X.astype(dtype), W.astype(dtype)
        seconds, scores = timed(lambda: peer.predict(Q.astype(dtype)))
    wanted = [np.exp(-np.square(X - row).sum(axis=1) / (2 * SIGMA**2)) @ W for row in Q[:100]]
    return {"seconds": seconds, "error": _relative(scores[:100], np.array(wanted))}


def letter_committee() -> dict[str, Any]:
    """All of training: the modules, mutual validation, the meta network and calibration."""
    letter = data.load("letter")
    sites = data.dealt(letter, 8)
    data.train(data.dealt(data.load([50, 2]), 2), sigma=1, ridge=1, basis_size=5)  # finishes the imports
    seconds, trained = timed(lambda: data.train(sites, modules="exact", allow_row_sharing=True, **LETTER))
    return {"seconds": seconds, "accuracy": letter.accuracy(trained.predictor.scores(letter.test_X))}


def letter_peer(dtype: str) -> dict[str, Any]:
    letter = data.load("letter")
    peer, Y = _peer("KernelRidge", len(letter.y), **LETTER), np.eye(26, dtype=dtype)[letter.y]
    seconds, _ = timed(lambda: peer.fit(letter.X.astype(dtype), Y))
    return {"seconds": seconds, "accuracy": letter.accuracy(peer.predict(letter.test_X.astype(dtype)))}


def _relative(found: Any, wanted: Any) -> float:
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
