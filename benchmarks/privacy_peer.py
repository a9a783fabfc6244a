"""diffprivlib's classifiers on pooled rows, given the true bounds. Any Python can run this script."""

from __future__ import annotations

import json
import sys
import warnings

import numpy as np

REPEATS = 3


def accuracies(path: str) -> list[list[list[float]]]:
    try:
        from diffprivlib import models
    except ImportError:
        return []
    given = np.load(path)
    (X, y), (test_X, test_y) = (
        (given[p][:, :-1].astype(float), given[p][:, -1]) for p in ("training", "test")
    )
    low, high = X.min(axis=0), X.max(axis=0)
    X, test_X = (np.clip(2 * (rows - low) / (high - low) - 1, -1, 1) for rows in (X, test_X))
    bounds, norm = (-np.ones(X.shape[1]), np.ones(X.shape[1])), np.linalg.norm(X, axis=1).max()
    makers = (
        lambda epsilon: models.GaussianNB(epsilon=epsilon, bounds=bounds),
        lambda epsilon: models.LogisticRegression(epsilon=epsilon, data_norm=norm),
        lambda epsilon: models.RandomForestClassifier(epsilon=epsilon, bounds=bounds, classes=np.unique(y)),
    )
    table = [
        [
            100 * np.mean([make(float(epsilon)).fit(X, y).score(test_X, test_y) for _ in range(REPEATS)])
            for epsilon in given["epsilons"]
        ]
        for make in makers
    ]
    return [table]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(accuracies(sys.argv[1])))
