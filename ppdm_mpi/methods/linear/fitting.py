"""Logistic, multinomial and linear regression: the fit that pooling the rows would give, with its inference.

The columns are standardised for the Newton steps, z = (x - m)/s, and the coefficients and their covariance
are mapped back to the data's units. The covariance is H⁻¹, times the residual variance for a number. With
groups it is the cluster-robust H⁻¹(Σ_groups g·gᵀ)H⁻¹. The first level of a category is its reference.

The printed figure comes from held-out folds, and needs no further sums. A site leaves out its own rows of a
fold, and refits with the other sites' loss replaced by its quadratic approximation at the full fit.
Only with copies or groups, which may lie at several sites, is each fold's gradient summed and taken out too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear import likelihood, newton
from ppdm_mpi.methods.linear.likelihood import Derivatives, Likelihood
from ppdm_mpi.methods.linear.predictor import INTERCEPT, LinearModel
from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.numerics.memory import check_memory
from ppdm_mpi.outcomes.decision import sorted_order
from ppdm_mpi.outcomes.targets import Number
from ppdm_mpi.privacy import limits
from ppdm_mpi.study import folds
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.folds import Folds
from ppdm_mpi.study.method import Learner, Task
from ppdm_mpi.study.selection import most_features
from ppdm_mpi.study.settings import Settings

GROUP_SCATTER = Release(
    "scatter of the groups' gradients",
    "For standard errors that allow for --group, all sites learned the number of groups and the scatter of "
    "their gradients.",
)
FOLD_GRADIENTS = Release("gradients by fold", "All sites learned the gradient of each fold's loss.")

MOST_COEFFICIENTS = 2000
_FOLD_STEPS = 3
#: A fold's rows may be separable or collinear where all rows are not, so its steps get this penalty too.
_FOLD_RIDGE = 1e-6

RELEASES = (newton.DERIVATIVES, newton.STEPS, GROUP_SCATTER, FOLD_GRADIENTS)


class LinearLearner(Learner):
    """A gap counts as its column's mean."""

    #: The standardised coefficients of all rows, and the other sites' gradient and Hessian there.
    _B: Floats
    _others: Derivatives
    #: The other sites' gradient in each fold, if it was summed.
    _fold_gradients: Floats | None

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        (schema, X, y), census = task.data, task.census
        self._terms = terms = _terms(task.fed, schema, census)
        #: The classes as the fit has them, with the reference first.
        self._order = np.array(sorted_order(schema.classes), np.int64)
        _check_size(task.fed, task.settings, census, 1 + len(terms))
        scaler, design = census.scaler("standard"), np.ones((len(X), 1 + len(terms)))
        design[:, 1:] = np.nan_to_num((X[:, terms] - scaler.shift[terms]) / scaler.scale[terms], copy=False)
        labels = census.target.encode(y)[:, 0] if schema.numeric else self._order.argsort()[y]
        self._own = Likelihood(design, labels, len(self._order))
        ridge = (task.settings.ridge or 0) * census.rows
        self._penalty = likelihood.penalty_matrix(ridge, design.shape[1], self._own.classes)

    async def fit(self) -> LinearModel:
        task, own, terms, penalty = self.task, self._own, self._terms, self._penalty
        fed, schema, census = task.fed, task.data.schema, task.census
        fed.site.enter("taking Newton steps")
        names = [INTERCEPT, *(schema.features[j] for j in terms)]
        self._B = B = await newton.minimise(fed, own, penalty, names, census.isolable.rows)
        if fed.ceiling < UNLIMITED:
            # A fold's model only predicts, and exact Hessians of several folds would subtract to one fold's.
            self.folds_to_hold_out = ()
            return _in_data_units(B, np.zeros((B.size, B.size)), terms, census, self._order, None)
        found, here = await newton.summed_derivatives(fed, own, B, census.isolable.rows), own.derivatives(B)
        self._others = Derivatives(0.0, found.gradient - here.gradient, found.hessian - here.hessian)
        self._fold_gradients = await _fold_gradients_elsewhere(fed, own, B, task.folds)
        covariance, degrees = await _covariance(fed, own, B, found, penalty, census, task.data.groups)
        used = {schema.sources[j] for j in terms}
        levels = {c.name: c.categories.levels[0] for c in schema.columns if c.categories and c.name in used}
        return replace(
            _in_data_units(B, covariance, terms, census, self._order, degrees), reference_levels=levels
        )

    async def held_out(self, fold: int) -> tuple[Floats, None]:
        own, B, (_, slope, curvature) = self._own, self._B, self._others
        if self._fold_gradients is not None:
            slope, curvature = slope - self._fold_gradients[fold], curvature * (1 - 1 / len(self.task.folds))
        held, penalty = (
            self.task.folds.among([fold]),
            self._penalty + _FOLD_RIDGE * np.eye(len(self._penalty)),
        )
        rest, fitted = own.of_rows(~held), B
        for _ in range((_FOLD_STEPS if own.classes else 1) * bool(held.any())):
            _, gradient, hessian = newton.penalised(rest.derivatives(fitted), penalty, fitted)
            gradient = gradient + slope + curvature @ (fitted - B).T.ravel()
            if (step := symmetric.solve(hessian + curvature, gradient)) is not None:
                fitted = fitted - step.reshape(-1, len(B)).T
        scores = own.of_rows(held).scores(fitted)
        return scores[:, self._order.argsort()] if own.classes else scores, None


def _terms(fed: Federation, schema: Schema, totals: Census) -> Ints:
    """The encoded features that get a coefficient: all but reference levels and constants."""
    variables, moments = schema.variables, totals.moments
    is_first = np.diff(variables, prepend=-1) > 0
    is_reference = is_first & (np.bincount(variables)[variables] > 1)
    constant = ~(moments.std > 0)
    if names := [schema.features[j] for j in np.flatnonzero(constant)]:
        fed.site.announce(f"without a coefficient, being the same in all rows: {listing(names)}")
    if names := [schema.columns[j].name for j in np.flatnonzero(moments.count[is_first] < totals.rows)]:
        fed.site.announce(
            f"the federation's mean stands in for the missing values in {listing(names)}. The "
            "coefficients and standard errors make no allowance for that"
        )
    terms = np.flatnonzero(~is_reference & ~constant)
    # Whole columns are left out from the last on, since a choice by the label would bias the tests.
    beyond = variables[terms[most_features(totals.isolable.rows) - 1 :]]
    if not len(beyond):
        return terms
    if beyond[0] == variables[terms[0]]:
        raise FederationError(
            f"column {quote(schema.columns[beyond[0]].name)} has too many levels for the rows that a site "
            "could isolate. Use --drop, or add --allow-row-sharing if that is permitted"
        )
    fed.site.announce(
        f"left out, since totals over more terms could give rows away: "
        f"{listing([schema.columns[j].name for j in np.unique(beyond)])}. Choose the columns yourself with "
        "--drop, or add --allow-row-sharing if that is permitted"
    )
    return terms[variables[terms] < beyond[0]]


def refuse_too_many(coefficients: int) -> None:
    if coefficients > MOST_COEFFICIENTS:
        raise FederationError(
            f"--method linear would have at least {coefficients:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. Use --drop, or --method pooled"
        )


def _check_size(fed: Federation, settings: Settings, totals: Census, terms: int) -> None:
    rows, size = totals.rows, terms * max(totals.target.outputs - 1, 1)
    refuse_too_many(size)
    check_memory(48 * size**2 * fed.site.hosted, f"a Hessian of {size:,} coefficients", "Use --drop")
    if terms >= rows and not settings.ridge:
        raise FederationError(
            f"{rows:,} rows cannot determine {terms:,} coefficients, as the columns must be collinear. Use "
            "--drop, or a penalty such as --ridge 0.01"
        )


async def _covariance(
    fed: Federation,
    own: Likelihood,
    B: Floats,
    found: Derivatives,
    penalty: Floats,
    totals: Census,
    groups: Words | None,
) -> tuple[Floats, int | None]:
    """The standardised coefficients' covariance, and the degrees of freedom if they get t tests."""
    rows, inverse = totals.rows, symmetric.inverse(found.hessian + penalty)
    if inverse is None:
        raise FederationError("the columns are nearly collinear. Use --drop, or a larger --ridge")
    residual = max(rows - round(float(np.sum(inverse * found.hessian))), 1)
    if groups is None:
        return (inverse, None) if own.classes else (inverse * 2 * found.loss / residual, residual)
    own_sums = np.append(lapack.pack(own.group_scatter(B, groups)), len(np.unique(groups)))
    *scatter, count = await fed.sum(GROUP_SCATTER, own_sums)
    degrees = max(round(count) - 1, 1)
    # The small-sample correction that Stata and statsmodels make.
    correction = round(count) / degrees * (rows - 1) / residual
    return correction * inverse @ symmetric.unpacked(np.array(scatter)) @ inverse, degrees


def _in_data_units(
    B: Floats, covariance: Floats, terms: Ints, totals: Census, order: Ints, degrees: int | None
) -> LinearModel:
    """`order` lists the classes as the fit had them, with the reference first."""
    mean, deviation, target = totals.moments.mean[terms], totals.moments.std[terms], totals.target
    p, outputs = B.shape
    blocks = np.einsum("kikj->kij", covariance.reshape(outputs, p, outputs, p))
    at_zero = np.append(1.0, -mean / deviation)
    estimates = np.vstack([at_zero @ B, B[1:] / deviation[:, None]])
    variances = np.vstack([blocks @ at_zero @ at_zero, np.einsum("kii->ik", blocks)[1:]])
    errors = np.sqrt(variances.clip(0)) / np.append(1.0, deviation)[:, None]
    deviations = np.nan_to_num(totals.moments.std)
    if isinstance(target, Number):
        estimates *= target.scale
        estimates[0] += target.mean
        return LinearModel(terms, estimates, errors * target.scale, deviations, None, degrees)
    stored = order[1:].argsort()
    return LinearModel(terms, estimates[:, stored], errors[:, stored], deviations, int(order[0]), degrees)


async def _fold_gradients_elsewhere(
    fed: Federation, own: Likelihood, B: Floats, dealt: Folds
) -> Floats | None:
    """The other sites' gradient in each fold, if it is needed and shows no class's lone row."""
    if fed.site.count == 1 or len(dealt) == 1:
        return None
    if not (dealt.grouped or await folds.has_copies(fed, dealt.keys, dealt.counts.sum())):
        return None
    parts = [own.of_rows(dealt.index == fold) for fold in range(len(dealt))]
    counts = [
        np.bincount(part.y, minlength=own.classes) if own.classes else np.array([len(part.y)])
        for part in parts
    ]
    if not (await limits.none_or_enough(fed, counts)).all():
        return None
    gradients = np.array([part.derivatives(B).gradient for part in parts])
    return await fed.sum(FOLD_GRADIENTS, gradients) - gradients
