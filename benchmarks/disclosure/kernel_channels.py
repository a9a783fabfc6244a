"""What site 0 can read from the sums and modules of a kernel model's training, less its own part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.disclosure.column_channels import folds_of
from benchmarks.disclosure.findings import Finding, judged
from benchmarks.disclosure.solving import Search, in_data_units, leverages
from benchmarks.disclosure.watching import Seen, Sum
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.symmetric import unpacked

#: A weighted sum of more rows than this is not searched. It would take minutes.
MOST_SEARCHED = 12


def normal_equations(seen: Seen) -> Iterator[Finding]:
    for each in seen.sums["normal equations"][:1]:
        yield _from_products(seen, [(each.basis, _products(seen, each))])


def preconditioner(seen: Seen) -> Iterator[Finding]:
    """The iterative solver's sample. Its later sums follow from the normal equations."""
    for each in seen.sums["preconditioner"][:1]:
        yield _from_products(seen, [(each.basis, _products(seen, each))])


def tuning_sums(seen: Seen) -> Iterator[Finding]:
    """Each fold's last trial, which has the ramps and so the most features."""
    trials = [each for each in seen.sums["metric statistics"] if each.basis.spec.additive]
    if trials := trials or seen.sums["metric statistics"][-1:]:
        yield _from_products(seen, [(each.basis, unpacked(each.others)) for each in trials])


def rare_class(seen: Seen) -> Iterator[Finding]:
    """The sum of the features over the smallest class outside the site, or over the labels that are not 0."""
    study, each = seen.study, seen.sums["normal equations"][0]
    products, M, rows = _products(seen, each), len(each.basis), study.candidates
    if study.numeric:
        label, among = seen.model.predictor.label, rows[:, -1] != 0
        sums = products[:M, M] + label.mean / label.scale * products[:M, M - 1]
        count = int(among[: len(study.members)].sum())
    else:
        counts = seen.sums["class counts"][0].others
        smallest = int(np.where(counts > 0, counts, np.inf).argmin())
        sums, count, among = products[:M, M + smallest], counts[smallest], seen.targets(rows)[:, smallest] > 0
    search = Search(each.basis, seen.model.predictor.scaler)
    guesses = search.rows_in_sum(sums[:, None], count) if count <= MOST_SEARCHED and sums.any() else []
    recovered = judged(study, _raw(seen, guesses), {}).recovered
    scores = search.features(seen.mapped(rows[among])) @ np.linalg.lstsq(products[:M, :M], sums, 1e-10)[0]
    tests = {"fit": scores} if count > 2 else {}
    yield judged(study, None, tests, study.members[among[: len(study.members)]])._replace(recovered=recovered)


def fold_differences(seen: Seen) -> Iterator[Finding]:
    """All fits have the same linear ramps, so the sums with a fold less those without it are that fold's."""
    whole, *parts = {id(each.basis): each for each in seen.sums["normal equations"]}.values()
    X, guesses = seen.mapped(seen.study.candidates), []
    scores, folds = np.zeros(len(X)), folds_of(seen)[0]
    for fold, part in enumerate(parts):
        shared = sorted(_linear_ramps(whole.basis).keys() & _linear_ramps(part.basis).keys())
        difference = _on_ramps(seen, whole, shared) - _on_ramps(seen, part, shared)
        ramps, d = whole.basis.spec.additive, len(shared)
        places = [_linear_ramps(whole.basis)[column] for column in shared]
        low, high = ramps.low[places], ramps.high[places]
        for sums in difference[d + 1 :, : d + 1]:
            if abs(sums[d]) > 1e-3:
                guesses.append(np.zeros(X.shape[1]))
                guesses[-1][shared] = (low + high) / 2 + (high - low) * sums[:d] / sums[d]
        U = np.column_stack([ramps(X)[:, places] / ramps.heights[places], np.ones(len(X))])
        scores[folds == fold] = -leverages(difference[: d + 1, : d + 1] / difference[d, d], U[folds == fold])
    yield judged(seen.study, _raw(seen, guesses), {"leverage": scores})


def travelling_modules(seen: Seen) -> Iterator[Finding]:
    """Each module is tested for its site's rows, and the last site's is searched."""
    study = seen.study
    for site, weights in seen.modules.items():
        if weights.shape == seen.model.predictor.network.weights.shape:
            searched = site == len(study.sites) - 1
            yield _from_weights(seen, weights, study.sites[site], study.held_back[site], searched)


def summed_committee(seen: Seen) -> Iterator[Finding]:
    for each in seen.sums["committee"][:1]:
        yield _from_weights(seen, each.others, seen.study.members, seen.study.outsiders, True)


def model_file(seen: Seen) -> Iterator[Finding]:
    """The model fits its own rows better than others."""
    rows, predictor = seen.study.candidates, seen.model.predictor
    scores = seen.model.scores(seen.read(rows))
    if seen.study.numeric:
        tests = {"loss": -np.abs(scores[:, 0] - rows[:, -1])}
    else:
        tests = {"loss": (predictor.probabilities(scores) * seen.targets(rows)).sum(axis=1)}
    found = _from_weights(seen, predictor.network.weights, seen.study.members, seen.study.outsiders, False)
    yield found._replace(areas=found.areas | judged(seen.study, None, tests).areas)


def _from_products(seen: Seen, fits: Sequence[tuple[Any, Floats]]) -> Finding:
    """From some bases and the other sites' Σ uuᵀ on each, where u is a row's features and targets."""
    rows, found = seen.study.candidates, []
    for basis, products in fits:
        U = np.hstack([basis.kernel.matrix(seen.mapped(rows)), seen.targets(rows)])
        found.append([leverages(products[:size, :size], U[:, :size]) for size in (len(basis), len(products))])
    basis, products = fits[0]
    guesses = Search(basis, seen.model.predictor.scaler).rows_in_span(products[: len(basis), : len(basis)])
    plain, labelled = -np.min(found, axis=0)
    return judged(seen.study, _raw(seen, guesses), {"leverage": plain, "leverage with the label": labelled})


def _from_weights(seen: Seen, weights: Floats, members: Floats, outsiders: Floats, searched: bool) -> Finding:
    """Ridge weights are K_ZZ⁻¹ Σ k·rᵀ/λ for the residuals r, so a member's own term is in them."""
    rows, network = np.vstack([members, outsiders]), seen.model.predictor.network
    used, guesses = np.flatnonzero(weights.any(axis=1)), []
    tests = dict.fromkeys(("residual", "own term"), np.zeros(len(rows)))
    if len(used):
        basis = Basis(network.centres, network.sigma, network.spec)
        search = Search(basis, seen.model.predictor.scaler, used)
        sums, K, T = (basis.gram @ weights)[used], search.features(seen.mapped(rows)), search.whitening()
        residuals, whitened = seen.targets(rows) - K @ weights[used], K @ T.T
        lengths = np.linalg.norm(whitened, axis=1) * np.linalg.norm(residuals, axis=1)
        tests = {
            "residual": -np.square(residuals).sum(axis=1),
            "own term": (whitened @ T @ sums * residuals).sum(axis=1) / lengths,
        }
        if searched and len(members) <= MOST_SEARCHED:
            kernel = used[used < len(basis.landmarks)]
            search = Search(basis, seen.model.predictor.scaler, kernel)
            guesses = list(search.rows_in_sum(sums[: len(kernel)], len(members)))
    return judged(seen.study, _raw(seen, guesses) if searched else None, tests, members)


def _products(seen: Seen, each: Sum) -> Floats:
    """The other sites' Σ uuᵀ for u = (k, targets), from the form in which it was summed."""
    summed, M = unpacked(each.others), len(each.basis)
    size = M + seen.model.predictor.classes
    back = np.eye(size, len(summed))
    if len(summed) == size:
        back[:M, :M] = np.linalg.cholesky(each.basis.gram)
    else:
        back[:M, -1] = each.basis.typical
    return np.asarray(back @ summed @ back.T)


def _linear_ramps(basis: Any) -> dict[int, int]:
    """By column, the place of its first ramp."""
    columns, places = np.unique(basis.spec.additive.columns, return_index=True)
    return dict(zip(columns.tolist(), places.tolist(), strict=True))


def _on_ramps(seen: Seen, each: Sum, columns: Sequence[int]) -> Floats:
    """The products of these columns' linear ramps at height 1, the constant, and the targets."""
    basis, products = each.basis, _products(seen, each)
    places = np.array([_linear_ramps(basis)[column] for column in columns], np.int64)
    kept = np.r_[len(basis.landmarks) + places, len(basis) - 1 : len(products)]
    heights = np.r_[basis.spec.additive.heights[places], np.ones(len(kept) - len(places))]
    return np.asarray(products[np.ix_(kept, kept)] / np.outer(heights, heights))


def _raw(seen: Seen, guesses: Sequence[Floats] | Floats) -> Floats:
    representation = seen.model.predictor.scaler
    fills = np.concatenate([column.fill for column in seen.model.schema.columns])
    return in_data_units(representation, np.reshape(guesses, (-1, representation.width)), fills)
