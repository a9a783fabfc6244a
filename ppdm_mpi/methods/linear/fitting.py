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
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.problem import Trained
from ppdm_mpi.methods.linear import likelihood, newton
from ppdm_mpi.methods.linear.likelihood import Derivatives, Likelihood
from ppdm_mpi.methods.linear.predictor import INTERCEPT, LinearModel
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.numerics.calibration import probabilities
from ppdm_mpi.numerics.memory import check_memory
from ppdm_mpi.outcomes.decision import sorted_order
from ppdm_mpi.outcomes.targets import Labels, Number
from ppdm_mpi.privacy import limits
from ppdm_mpi.study import assessment, census, folds
from ppdm_mpi.study.assessment import Assessment
from ppdm_mpi.study.census import Census, take_census
from ppdm_mpi.study.folds import Folds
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


def releases(settings: Settings) -> list[Release]:
    return [
        *census.RELEASES,
        newton.DERIVATIVES,
        newton.STEPS,
        GROUP_SCATTER,
        FOLD_GRADIENTS,
        *folds.RELEASES,
        *assessment.releases(settings.numeric, settings.per_site),
    ]


async def train_linear(fed: Federation, data: SiteData, settings: Settings) -> Trained:
    """Fit this site's rows together with the other sites'. A gap counts as its column's mean."""
    schema, X, y = data
    fed.site.enter("scaling")
    totals = await take_census(fed, X, y, len(schema.classes), settings)
    terms, order = _terms(fed, schema, totals), np.array(sorted_order(schema.classes), np.int64)
    _check_size(fed, settings, totals, 1 + len(terms))
    scaler, target = totals.scaler("standard"), totals.target
    design = np.ones((len(X), 1 + len(terms)))
    design[:, 1:] = np.nan_to_num((X[:, terms] - scaler.shift[terms]) / scaler.scale[terms], copy=False)
    own = Likelihood(design, target.encode(y)[:, 0] if schema.numeric else order.argsort()[y], len(order))

    fed.site.enter("taking Newton steps")
    penalty = likelihood.penalty_matrix((settings.ridge or 0) * totals.rows, design.shape[1], own.classes)
    names, isolable = [INTERCEPT, *(schema.features[j] for j in terms)], totals.isolable.rows
    B = await newton.minimise(fed, own, penalty, names, isolable)
    used = {schema.sources[j] for j in terms}
    levels = {c.name: c.categories.levels[0] for c in schema.columns if c.categories and c.name in used}
    if fed.ceiling < UNLIMITED:
        # A fold's model only predicts, and exact Hessians of several folds would subtract to one fold's.
        model = _in_data_units(B, np.zeros((B.size, B.size)), terms, totals, order, None)
        return Trained(model, settings, fed.site.count, totals.class_counts, None)
    found = await newton.summed_derivatives(fed, own, B, isolable)
    covariance, degrees = await _covariance(fed, own, B, found, penalty, totals, data.groups)
    model = replace(_in_data_units(B, covariance, terms, totals, order, degrees), reference_levels=levels)

    fed.site.enter("assessing the model")
    dealt, _ = await folds.deal_rows(fed, X, y, target, scaler, data.groups, schema.features)
    assessed = None
    if len(dealt) > 1:
        rows, scores = await _held_out_scores(fed, own, B, found, penalty, dealt)
        scores = scores if schema.numeric else scores[:, order.argsort()]
        assessed = await _assess(fed, totals, y[rows], scores, dealt.keys[rows], settings)
    return Trained(model, settings, fed.site.count, totals.class_counts, assessed)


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
            f"the federation's mean stands in for the gaps or rare categories in {listing(names)}. The "
            "coefficients and standard errors make no allowance for that"
        )
    terms = np.flatnonzero(~is_reference & ~constant)
    # Whole columns are left out from the last on, since a choice by the label would bias the tests.
    beyond = variables[terms[census.most_features(totals.isolable.rows) - 1 :]]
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
    rows, inverse = totals.rows, likelihood.inverse(found.hessian + penalty)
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
    return correction * inverse @ likelihood.symmetric(np.array(scatter)) @ inverse, degrees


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


async def _held_out_scores(
    fed: Federation, own: Likelihood, B: Floats, everyone: Derivatives, penalty: Floats, dealt: Folds
) -> tuple[np.ndarray, Floats]:
    """This site's rows of the assessed folds, and their scores from fits without them."""
    scores, here = own.scores(B), own.derivatives(B)
    elsewhere = await _fold_gradients_elsewhere(fed, own, B, dealt)
    curvature = (everyone.hessian - here.hessian) * (1 if elsewhere is None else 1 - 1 / len(dealt))
    penalty = penalty + _FOLD_RIDGE * np.eye(len(penalty))
    for fold in dealt.assessed():
        held = dealt.among([fold])
        rest, fitted = own.of_rows(~held), B
        slope = everyone.gradient - here.gradient - (0 if elsewhere is None else elsewhere[fold])
        for _ in range((_FOLD_STEPS if own.classes else 1) * bool(held.any())):
            _, gradient, hessian = newton.penalised(rest.derivatives(fitted), penalty, fitted)
            gradient = gradient + slope + curvature @ (fitted - B).T.ravel()
            if (step := likelihood.solve(hessian + curvature, gradient)) is not None:
                fitted = fitted - step.reshape(-1, len(B)).T
        scores[held] = own.of_rows(held).scores(fitted)
    rows = dealt.among(dealt.assessed())
    return rows, scores[rows]


async def _fold_gradients_elsewhere(
    fed: Federation, own: Likelihood, B: Floats, dealt: Folds
) -> Floats | None:
    """The other sites' gradient in each fold, if it is needed and shows no class's lone row."""
    if fed.site.count == 1 or not (dealt.grouped or await folds.has_copies(fed, dealt)):
        return None
    parts = [own.of_rows(dealt.index == fold) for fold in range(len(dealt))]
    counts = [np.bincount(part.y, minlength=own.classes) if own.classes else [len(part.y)] for part in parts]
    if not (await limits.none_or_enough(fed, counts)).all():
        return None
    gradients = np.array([part.derivatives(B).gradient for part in parts])
    return await fed.sum(FOLD_GRADIENTS, gradients) - gradients


async def _assess(
    fed: Federation, totals: Census, y: Labels, scores: Floats, keys: Words, settings: Settings
) -> Assessment:
    if isinstance(totals.target, Number):
        found = await assessment.assess_numbers(fed, totals.target, y, scores, keys, "held-out")
    else:
        found = await assessment.assess_classes(
            fed, y, probabilities(scores, 1.0), keys, "held-out", settings
        )
    if settings.per_site and fed.allows(assessment.SITE_ACCURACIES):
        return replace(found, site_rates=await assessment.site_rates(fed, totals.target, y, None, scores))
    return found
