"""What a user of another library would run on the pooled rows.

    python -m benchmarks.peers fit PEER TASK MODEL FILE...
    python -m benchmarks.peers score PEER TASK MODEL FILE     prints the error

The label is the last column. Nothing is tuned, as our defaults are not.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PEERS = ("LightGBM", "CatBoost", "XGBoost", "scikit-learn")


def estimator(peer: str, task: str, categories: list[str]) -> Any:
    """The peer with its defaults, but LightGBM with 300 trees at a rate of 0.05."""
    kind = "Regressor" if task == "regress" else "Classifier"
    if peer == "LightGBM":
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(
            n_estimators=300, learning_rate=0.05, reg_lambda=1, verbose=-1
        )
    if peer == "CatBoost":
        import catboost

        quiet = {"verbose": False, "allow_writing_files": False}
        return getattr(catboost, f"CatBoost{kind}")(cat_features=categories, **quiet)
    if peer == "XGBoost":
        import xgboost

        return getattr(xgboost, f"XGB{kind}")(enable_categorical=True)
    from sklearn import ensemble

    return getattr(ensemble, f"HistGradientBoosting{kind}")()


def read(paths: Sequence[str]) -> tuple[Any, Any]:
    import pandas

    X = pandas.concat([pandas.read_csv(path, na_values="?") for path in paths], ignore_index=True)
    y = X.pop(X.columns[-1])
    for name in X.select_dtypes(exclude="number"):
        X[name] = X[name].fillna("").astype("category")
    return X, y


def fit(peer: str, task: str, paths: Sequence[str]) -> tuple[Any, Any]:
    """The model, and the classes that its predictions number."""
    X, y = read(paths)
    y, classes = (y, None) if task == "regress" else y.factorize(sort=True)
    return estimator(peer, task, list(X.select_dtypes("category"))).fit(X, y), classes


def error(model: Any, classes: Any, path: str) -> float:
    """In per cent; for a number, the RMSE in per cent of the rows' deviation."""
    X, y = read([path])
    predicted, y = model.predict(X).ravel(), y.to_numpy()
    if classes is None:
        return float(100 * ((predicted - y) ** 2).mean() ** 0.5 / y.std())
    return float(100 * (classes[predicted] != y).mean())


if __name__ == "__main__":
    action, peer, task, model, *paths = sys.argv[1:]
    if action == "fit":
        Path(model).write_bytes(pickle.dumps(fit(peer, task, paths)))
    else:
        print(error(*pickle.loads(Path(model).read_bytes()), *paths))
