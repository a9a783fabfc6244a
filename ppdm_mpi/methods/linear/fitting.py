"""The fit that pooling the rows would give, with its inference.

The columns are standardised for the Newton steps, z = (x - m)/s, and the coefficients and their covariance
are mapped back to the data's units. The weights are scaled to a mean of 1 meanwhile.

The printed figure comes from held-out folds, and needs no further sums. A site leaves out its own rows of a
fold, and refits with the other sites' loss replaced by its quadratic approximation at the full fit.
Only with copies or groups, which may lie at several sites, is each fold's gradient summed and taken out too.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.column import LevelMeans
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.methods.linear import inference, newton, thin
from ppdm_mpi.methods.linear.cox import Cox, proportional_hazards
from ppdm_mpi.methods.linear.likelihood import Derivatives, Likelihood, Logistic, Poisson
from ppdm_mpi.methods.linear.predictor import INTERCEPT, LinearModel
from ppdm_mpi.methods.linear.terms import Terms, choose_terms
from ppdm_mpi.numerics import symmetric
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.memory import check_memory
from ppdm_mpi.outcomes.decision import sorted_order
from ppdm_mpi.outcomes.number.count import Count, exposure_feature, offsets
from ppdm_mpi.outcomes.survival.baseline import estimate_baseline
from ppdm_mpi.outcomes.survival.outcome import Hazard
from ppdm_mpi.outcomes.targets import Classes, Number
from ppdm_mpi.privacy import limits
from ppdm_mpi.study import folds
from ppdm_mpi.study.method import Learner, Task
from ppdm_mpi.study.selection import most_features

TOTALS = Release(
    "total weight and events",
    "All sites learned the totals of any weights, events and exposure, and how far counts scatter.",
    rows="min-rows",
)
FOLD_GRADIENTS = Release("gradients by fold", "All sites learned the gradient of each fold's loss.")
RELEASES = (TOTALS, newton.DERIVATIVES, newton.STEPS, inference.GROUP_SCATTER, FOLD_GRADIENTS)

FAMILIES: dict[type, type[Likelihood]] = {Number: Likelihood, Classes: Logistic, Count: Poisson, Hazard: Cox}

MOST_COEFFICIENTS = 2000
_FOLD_STEPS = 3
#: A fold's rows may be separable or collinear where all rows are not, so its steps get this penalty too.
_FOLD_RIDGE = 1e-6


async def prepare(task: Task) -> LinearLearner:
    fed, y, family = task.fed, task.data.y, FAMILIES[type(task.census.target)]
    assert y is not None
    compared, isolable = family.informative(y) if family.stratified else None, task.census.isolable.rows
    if compared is not None:
        isolable = int(await limits.isolable_rows(fed, compared.sum()))
    terms = await choose_terms(task, most_features(isolable) - (not family.stratified), compared)
    return LinearLearner(task, family, terms, isolable)


class LinearLearner(Learner):
    """A gap counts as its column's mean."""

    #: The standardised coefficients of all rows, and the other sites' gradient and Hessian there.
    _B: Floats
    _others: Derivatives
    #: The other sites' gradient in each fold, if it was summed.
    _fold_gradients: Floats | None
    #: The weights' mean, and the federation's `Likelihood.events` once that is 1.
    _weight: float
    _events: float

    def __init__(self, task: Task, family: type[Likelihood], terms: Terms, isolable: int) -> None:
        super().__init__(task)
        (schema, X, y), ones = task.data, int(not family.stratified)
        self._terms, self._isolable = terms, isolable
        #: The classes as the fit has them, with the reference first.
        self._order = np.array(sorted_order(schema.classes), np.int64)
        width, outputs = ones + len(terms.used), max(len(self._order) - 1, 1)
        _check_size(task, width, outputs)
        design = np.ones((len(X), width))
        design[:, ones:] = np.nan_to_num(
            (terms.values[:, terms.used] - self._mean) / self._deviation, copy=False
        )
        labels = self._order.argsort()[y] if schema.classes else y
        if family is Likelihood:
            labels = task.census.target.encode(y)[:, 0]
        weights = np.ones(len(X)) if task.data.weights is None else task.data.weights
        self._own = family(design, labels, weights, offsets(X, exposure_feature(schema)), outputs)
        #: The columns that were left without a coefficient, each with what it repeats.
        self._aliased: dict[str, str] = {}

    @property
    def _mean(self) -> Floats:
        return self._terms.moments.mean[self._terms.used]

    @property
    def _deviation(self) -> Floats:
        return self._terms.moments.std[self._terms.used]

    @property
    def _penalty(self) -> Floats:
        """The classes' slopes are penalised about their mean, so that the reference class changes nothing."""
        (width, outputs), ridge = self._own.shape, (self.task.settings.ridge or 0) * self.task.census.rows
        between = np.eye(outputs) - 1 / (outputs + 1) if outputs > 1 else np.ones((1, 1))
        return np.kron(between, ridge * np.diag(np.arange(width) >= int(not self._own.stratified)))

    async def fit(self) -> LinearModel:
        fed = self.task.fed
        fed.site.enter("taking Newton steps")
        self._B = B = await self._minimum(await self._start())
        own = self._own
        if fed.ceiling < UNLIMITED:
            # A fold's model only predicts, and exact Hessians of several folds would subtract to one fold's.
            self.folds_to_hold_out = ()
            return self._model(np.zeros((B.size, B.size)), None)
        found, here = await newton.summed_derivatives(fed, own, B, self._isolable), own.derivatives(B)
        self._others = Derivatives(0.0, found.gradient - here.gradient, found.hessian - here.hessian)
        self._fold_gradients = await self._fold_gradients_elsewhere()
        return await self._with_inference(found)

    async def held_out(self, fold: int) -> tuple[Floats, None]:
        own, B, (_, slope, curvature) = self._own, self._B, self._others
        if self._fold_gradients is not None:
            slope, curvature = slope - self._fold_gradients[fold], curvature * (1 - 1 / len(self.task.folds))
        held, penalty = self.task.folds.among([fold]), self._penalty + _FOLD_RIDGE * np.eye(B.size)
        rest, fitted = own.of_rows(~held), B
        for _ in range((_FOLD_STEPS if own.separation else 1) * bool(held.any())):
            _, gradient, hessian = newton.penalised(rest.derivatives(fitted), penalty, fitted)
            gradient = gradient + slope + curvature @ (fitted - B).T.ravel()
            if (step := symmetric.solve(hessian + curvature, gradient)) is not None:
                fitted = fitted - step.reshape(-1, len(B)).T
        scores = own.of_rows(held).scores(fitted)
        if len(self._order):
            scores = np.insert(scores, 0, 0.0, axis=1)[:, self._order.argsort()]
        return scores, None

    async def _minimum(self, start: Floats) -> Floats:
        """The best coefficients, once any aliased columns are left out."""
        fed, ones = self.task.fed, int(not self._own.stratified)
        while True:
            own, names = self._own, [INTERCEPT] * ones + self._terms.names
            search = newton.Search(self._penalty, names, own.separation, self._events)
            found = await newton.minimise(fed, own, search, start[: len(names)], self._isolable)
            if not isinstance(found, newton.Aliased):
                break
            self._aliased |= {names[j]: repeated for j, repeated in found.repeats.items()}
            self._own = replace(own, design=np.delete(own.design, list(found.repeats), axis=1))
            self._terms = self._terms.without([j - ones for j in found.repeats])
        for name, repeated in self._aliased.items():
            fed.site.announce(f"{quote(name)} gets no coefficient, being collinear with {repeated}")
        return found

    async def _start(self) -> Floats:
        """Scale the weights, and give the coefficients to start from."""
        fed, own, name = self.task.fed, self._own, self.task.settings.weights
        if name is not None:
            await thin.refuse_lone_values(fed, own.weights[own.informative(own.y), None], [str(name)])
        w = own.weights
        here = np.array([w.sum(), w @ w, own.events, w @ np.exp(own.offsets[:, 0])])
        weight, _, events, exposure = total = await fed.sum_exact(TOTALS, here)
        if name is not None:
            await thin.refuse_uneven_weights(fed, here[:2], total[:2], own.shape[0])
        self._weight = float(weight / self.task.census.rows)
        self._own, self._events = replace(own, weights=w / self._weight), float(events / self._weight)
        start = np.zeros(own.shape)
        if events and not own.stratified:
            start[0] = math.log(events / exposure)
        return start

    async def _with_inference(self, found: Derivatives) -> LinearModel:
        """`found` holds the federation's derivatives at the minimum."""
        (fed, data, rows), own, B = (self.task.fed, self.task.data, self.task.census.rows), self._own, self._B
        if (inverse := symmetric.inverse(found.hessian + self._penalty)) is None:
            raise FederationError("the columns are nearly collinear. Use --drop, or a larger --ridge")
        residual, degrees = max(rows - round(float(np.sum(inverse * found.hessian))), 1), None
        if data.groups is not None or self.task.settings.robust:
            groups = np.arange(len(own.y)) if data.groups is None else data.groups
            correction = (rows - 1) / residual
            covariance, degrees = await inference.robust_covariance(fed, own, B, inverse, groups, correction)
        elif own.separation:
            covariance = inverse / self._weight
        else:
            covariance, degrees = inverse * 2 * found.loss / residual, residual
        terms = ([None] * (not own.stratified) + self._terms.terms) * own.outputs
        findings: dict[str, Any] = {"aliased": self._aliased} if self._aliased else {}
        if encoded := self._target_encoded():
            findings["target_encoded"], covariance = encoded, np.zeros_like(covariance)
        else:
            findings["term_tests"] = inference.joint_tests(B.T.ravel(), covariance, terms, degrees)
        findings |= {"knots": self._terms.knots} if self._terms.knots else {}
        baseline = None
        if isinstance(own, Poisson):
            findings["dispersion"] = (
                float(await fed.sum_exact(TOTALS, own.pearson(B))) * self._weight / residual
            )
        if isinstance(own, Cox):
            baseline = await estimate_baseline(fed, own.y, own.scores(B)[:, 0], own.weights)
            findings["events"] = int(await fed.sum_counts(TOTALS, own.kinds.sum()))
            findings["proportional_hazards"] = (
                None
                if encoded
                else await proportional_hazards(
                    fed, own, B, inverse, baseline, self._terms.terms, self._isolable
                )
            )
        return replace(self._model(covariance, degrees), findings=findings, baseline=baseline)

    def _target_encoded(self) -> list[str]:
        """The wide categories that stand in the model as their levels' mean outcomes.

        Such a mean holds part of the other columns' effects, so that no coefficient has a true interval.
        """
        derived = (column.derived for column in self.task.data.schema.columns)
        names = list(dict.fromkeys(each.source for each in derived if isinstance(each, LevelMeans)))
        if names:
            self.task.fed.site.announce(
                f"the coefficients get no intervals or p-values, since the label itself encodes the many "
                f"levels of {listing(names)}. To estimate effects, --drop that or name it in a --formula"
            )
        return names

    def _model(self, covariance: Floats, degrees: int | None) -> LinearModel:
        """In the data's units. A stratified model's intercept gives the average row a score of 0."""
        B, terms, target, deviation = self._B, self._terms, self.task.census.target, self._deviation
        (p, outputs), missing = B.shape, (int(self._own.stratified), 0)
        blocks = np.einsum("kikj->kij", covariance.reshape(outputs, p, outputs, p))
        B, blocks = np.pad(B, [missing, (0, 0)]), np.pad(blocks, [(0, 0), missing, missing])
        at_zero = np.append(1.0, -self._mean / deviation)
        estimates = np.vstack([at_zero @ B, B[1:] / deviation[:, None]])
        variances = np.vstack([blocks @ at_zero @ at_zero, np.einsum("kii->ik", blocks)[1:]])
        errors, reference = np.sqrt(variances.clip(0)) / np.append(1.0, deviation)[:, None], None
        if isinstance(target, Number):
            estimates, errors = estimates * target.scale, errors * target.scale
            estimates[0] += target.mean
        else:
            stored, reference = self._order[1:].argsort(), int(self._order[0])
            estimates, errors = estimates[:, stored], errors[:, stored]
        return LinearModel(
            terms.used,
            estimates,
            errors,
            np.nan_to_num(terms.moments.std),
            reference,
            degrees,
            terms.references,
            self._own.family,
            terms.design,
            exposure_feature(self.task.data.schema),
        )

    async def _fold_gradients_elsewhere(self) -> Floats | None:
        """The other sites' gradient in each fold, if it is needed and shows no lone row."""
        fed, own, dealt = self.task.fed, self._own, self.task.folds
        if fed.site.count == 1 or len(dealt) == 1:
            return None
        if not (dealt.grouped or await folds.has_copies(fed, dealt.keys, dealt.counts.sum())):
            return None
        kinds = 1 + own.outputs
        counts = np.bincount(dealt.index * kinds + own.kinds, minlength=len(dealt) * kinds)
        if not (await limits.none_or_enough(fed, counts)).all():
            return None
        gradients = own.gradients(self._B, dealt.index, len(dealt))
        return await fed.sum(FOLD_GRADIENTS, gradients) - gradients


def refuse_too_many(coefficients: int) -> None:
    if coefficients > MOST_COEFFICIENTS:
        raise FederationError(
            f"--method linear would have at least {coefficients:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. Use --drop, or --method pooled"
        )


def _check_size(task: Task, terms: int, outputs: int) -> None:
    rows, size = task.census.rows, terms * outputs
    refuse_too_many(size)
    check_memory(48 * size**2 * task.fed.site.hosted, f"a Hessian of {size:,} coefficients", "Use --drop")
    if terms >= rows and not task.settings.ridge:
        raise FederationError(
            f"{rows:,} rows cannot determine {terms:,} coefficients, as the columns must be collinear. Use "
            "--drop, or a penalty such as --ridge 0.01"
        )
