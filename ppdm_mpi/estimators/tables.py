"""From a caller's arrays and DataFrames to the tables that the protocols take."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.splitting import partition
from ppdm_mpi.data.table import Header, Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.running import whole_number
from ppdm_mpi.numerics.arrays import Ints


def table_of(X: Any, fewest: int = 1) -> Table:
    """A table of at least `fewest` rows. It may share X's memory."""
    if hasattr(X, "column_names"):  # Arrow's `columns` are the data
        table = Table.from_columns(Header.of(X.column_names), list(map(_from_arrow, X.columns)))
    elif hasattr(X, "columns"):
        table = Table.from_arrays(X)
    else:
        table = Table.from_arrays(_matrix(X, fewest))
    if len(table) < fewest or not table.header.names:
        raise InputError(f"X has the shape {table.numbers.shape}, which is too small")
    return table


def _from_arrow(column: Any) -> NDArray[Any]:
    """Categories are decoded first, since NumPy's view of them would lose their gaps."""
    return np.asarray(column.cast(column.type.value_type) if hasattr(column.type, "index_type") else column)


def _matrix(X: Any, fewest: int) -> NDArray[Any]:
    if scipy.sparse.issparse(X):
        check_size(X.shape[0], X.shape[-1], None)
        X = X.toarray()
    elif np.ma.is_masked(X):
        X = np.where(X.mask, np.nan, X.data if X.dtype.kind in "biuf" else X.data.astype(object))
    X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=fewest, input_name="X")
    if X.dtype.kind == "O" and (nested := {dict, list, set, tuple} & set(map(type, X.flat))):
        raise TypeError(
            f"each cell of the argument must be a string or a number, not a {nested.pop().__name__}"
        )
    return X.astype(np.float64) if X.dtype.kind == "b" else X


def declared_categories(X: Any) -> list[int]:
    """The positions of a DataFrame's columns whose type says that they hold categories."""
    types = X.schema.types if hasattr(X, "column_names") else getattr(X, "dtypes", ())
    return [j for j, kind in enumerate(types) if str(kind).startswith(("category", "dictionary<"))]


def like_training(table: Table, trained_on: Header, estimator: str) -> Table:
    """New rows under the training columns' names. Where either side has none, the order decides."""
    if table.header.named and (trained_on.named or set(trained_on.names) == set(table.header.names)):
        return table
    found, expected = len(table.header.names), len(trained_on.names)
    if found != expected:
        raise InputError(f"X has {found} features, but {estimator} is expecting {expected} features as input")
    return replace(table, header=Header(trained_on.names))


def deal_rows(sites: Any, rows: int, seed: int) -> tuple[NDArray[Any], list[Ints]]:
    """The sites' labels in order, and each one's rows. A number of sites deals as `--sites` does."""
    if isinstance(sites, Integral):
        count = whole_number("sites", sites)
        return np.arange(count), partition(
            np.empty((rows, 0)), None, count, "iid", np.random.default_rng(seed)
        )
    labels = np.asarray(sites)
    if labels.shape != (rows,):
        found = f"has the shape {labels.shape}" if labels.ndim else f"is {sites!r}"
        raise InputError(
            f"sites must be a whole number, or a label for each of the {rows:,} rows, but {found}"
        )
    try:
        names, codes = np.unique(labels, return_inverse=True)
        if (names != names).any() or None in names.tolist():
            raise TypeError
    except TypeError:
        raise InputError(
            "the labels in sites must be all numbers or all strings, with none missing"
        ) from None
    return names, np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
