"""What all estimators share: the settings of a run, the caller's columns, and where the rows are."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Header, Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.messages import python_errors, warn
from ppdm_mpi.estimators.parameters import given_options, with_parameters
from ppdm_mpi.estimators.running import run, run_options
from ppdm_mpi.estimators.tables import deal_rows, declared_categories, like_training, table_of
from ppdm_mpi.federation.consent import DryRun
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, RunResult
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.keys import read_roster

T = TypeVar("T")
ColumnNames = str | int | Sequence[str | int]


@dataclass(frozen=True)
class Placement:
    """The sites, and which of this process's rows are whose."""

    names: NDArray[Any]
    #: None if all rows are those of one site.
    parts: list[Ints] | None
    options: RunOptions

    @property
    def simulated(self) -> bool:
        return self.options.alone

    def rows_of(self, table: Table, site: int) -> Table:
        return table if self.parts is None else table.take(self.parts[site])


@with_parameters(RunOptions)
class FederatedEstimator(BaseEstimator):
    """The parameters of every estimator. Each is the flag of that name; docs/python.md lists them."""

    drop: ColumnNames = ()
    categorical: ColumnNames = ()
    accept: ColumnNames = ()
    missing: str | float | Sequence[str | float] = ()
    where: str | Sequence[str] = ()
    schema: PathLike | Mapping[str, Any] | None = None
    group: str | int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _place(self, rows: int, sites: Any, comm: Any) -> Placement:
        given = given_options(self, RunOptions)
        if given["seed"] is None or isinstance(given["seed"], np.random.RandomState):
            given["seed"] = check_random_state(given["seed"]).randint(2**31)
        options = run_options(comm, quiet=not self.verbose, **given)
        if options.broker is not None and options.roster is not None:
            if sites is not None:
                raise InputError("give sites or broker, not both: with a broker, this process is one site")
            return Placement(np.arange(len(read_roster(options.roster))), None, options)
        if sites is None:
            return Placement(np.arange(1 if comm is None else comm.size), None, options)
        if comm is not None:
            raise InputError("give sites or comm, not both: with comm, each rank is one site")
        return Placement(*deal_rows(sites, rows, options.seed), options)

    def _run(self, place: Placement, program: Callable[[Federation], Awaitable[T]]) -> RunResult[T] | None:
        """Run a fit. A dry run gives None, and leaves the reviewed plan in `plan_`."""
        try:
            return run(len(place.names), program, place.options)
        except DryRun as ended:
            self.plan_ = ended.review.to_json()
            return None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def _column_options(self, X: Any, labelled: bool, appended: int = 0) -> ColumnOptions:
        """`appended` counts the columns between those of X and the label."""

        def columns(given: Any) -> list[str | int]:
            # The label is appended to X, and must not shift a position that counts from the end.
            found = [c if isinstance(c, str) else _position(c) for c in _listed(given)]
            return [c - labelled - appended if isinstance(c, int) and c < 0 else c for c in found]

        options = ColumnOptions(
            label=-1 if labelled else None,
            drop=columns(self.drop),
            categorical=[*columns(self.categorical), *declared_categories(X)],
            accept=columns(self.accept),
            where=_listed(self.where),
            schema=self.schema,
            group=next(iter(columns(self.group)), None),
            missing=list(map(str, _listed(self.missing))),
        )
        options.declared  # noqa: B018 - reads the schema file
        return options

    def _remember_columns(self, header: Header) -> None:
        self._header = header
        self.n_features_in_ = len(header.names)
        self.feature_names_in_ = np.array(header.names, dtype=object)
        if not header.named:
            del self.feature_names_in_

    def _remember_stored_columns(self, schema: Schema) -> None:
        names = tuple(name for name in schema.layout.names if name != schema.label)
        self._remember_columns(Header(names, schema.layout.named and not schema.layout.sparse))

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        with python_errors():
            return like_training(table_of(X), self._header, type(self).__name__)

    @staticmethod
    def _encode(table: Table, schema: Schema, impute: bool) -> Floats:
        with python_errors():
            return schema.encode(table, warn, impute=impute)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if np.isscalar(given) else list(given)


def _position(column: Any) -> int:
    if isinstance(column, bool | np.bool_) or not isinstance(column, int | np.integer):
        raise InputError(f"a column is a name or a position, not {column!r}")
    return int(column)
