"""Ways to join the modules. Each takes a site's `Evidence`, and returns the same rule at every site."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.committee.meta_network import completed, convex_weights, meta_network
from ppdm_mpi.methods.kernel.networks.paths import PrimalPath
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.predictor import Nearest, Rule, Vote, Weighted
from ppdm_mpi.methods.kernel.tuning.scoring import best, summed_loss
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits

#: The meta network's λ over the number of sites. S is nearly of rank one, and a small λ ruins the committee.
META_RIDGES = (0.1, 0.3, 1.0, 3.0, 10.0)
#: Stacking sums the products of all modules' outputs, so it takes at most this many sites × classes.
MOST_STACKED = 2048

_PROPOSED = (
    "Site 0 sent all sites the committee's weights for each penalty tried. With the hit rates, they show "
    "about how many rows of each class each site holds."
)
META_PENALTIES = Release("meta penalties", _PROPOSED, "public")
WEIGHTS = Release("committee weights", _PROPOSED, "rate")
CLASS_RATES = Release(
    "rates by class",
    "The hit rates were given class by class, which shows the classes that each site holds.",
    "rate",
    SITE_ZERO,
    rows="min-rows",
)
ERROR_PRODUCTS = Release("error covariance", "All sites learned the summed products of the modules' errors.")
OUTPUT_PRODUCTS = Release(
    "stacking products", "All sites learned the summed products of the modules' outputs and the labels."
)
_MEANS = "All sites learned the mean of each site that has at least --min-rows rows."
OWN_CENTROID = Release("site's centroid", _MEANS, "unmasked", SITE_ZERO, rows="min-rows")
CENTROID_OWNERS = Release("centroid owners", _MEANS, "public")
CENTROIDS = Release("centroids", _MEANS, "unmasked", rows="min-rows")
#: By combiner.
RELEASES = {
    "rn": (META_PENALTIES, WEIGHTS),
    "per-class": (CLASS_RATES, META_PENALTIES, WEIGHTS),
    "constrained": (ERROR_PRODUCTS,),
    "stacking": (OUTPUT_PRODUCTS,),
    "nearest": (OWN_CENTROID, CENTROID_OWNERS, CENTROIDS),
}


@dataclass(frozen=True)
class Evidence:
    #: The site's sampled rows, and all modules' outputs on them (n, L, C), its own being leave-one-out.
    rows: Rows
    outputs: Floats
    #: The site's own module's outputs on those rows, with none left out.
    fitted: Floats
    #: All of the site's features.
    X: Floats
    #: At site 0 only: rates[i, j] holds S[i, j] and then any rates by class; Y is (L, C).
    rates: Floats | None
    Y: Floats | None
    meta_ridge: float | None
    #: The modules share a pilot, which must count once: each gets one weight, and the weights add up to 1.
    with_pilot: bool


@dataclass(frozen=True)
class Combination:
    rule: Rule
    #: The committee's scores on the site's sampled rows.
    scores: Floats
    penalty: float | None = None


async def regularization_network(fed: Federation, evidence: Evidence) -> Combination:
    """The paper's combiner: site 0 solves (S + λI) G = Y."""
    rates, Y = evidence.rates, evidence.Y
    if rates is None or Y is None:
        return await _choose_penalty(fed, evidence, None)
    return await _choose_penalty(fed, evidence, lambda penalty: meta_network(rates[:, :, 0], Y, penalty))


async def per_class(fed: Federation, evidence: Evidence) -> Combination:
    """(S_c + λI) G_c = Y_c, where S_c holds the recalls of class c and least squares fills its gaps."""
    if fed.site.count > 1:
        fed.record(CLASS_RATES)
    if evidence.rates is None or (Y := evidence.Y) is None:
        return await _choose_penalty(fed, evidence, None)
    matrices = completed(evidence.rates[:, :, 1:].transpose(2, 0, 1))

    def solve(penalty: float) -> Floats | None:
        columns = [meta_network(S, Y[:, [c]], penalty) for c, S in enumerate(matrices)]
        solved = [column for column in columns if column is not None]
        return np.hstack(solved) if len(solved) == len(columns) else None

    return await _choose_penalty(fed, evidence, solve)


async def constrained(fed: Federation, evidence: Evidence) -> Combination:
    """Weights w ≥ 0 with Σw = 1 that minimise the squared error, from the summed covariance of the errors."""
    rows, L = evidence.rows, fed.site.count
    errors = (evidence.outputs - rows.targets()[:, None]) * np.sqrt(rows.weights())[:, None, None]
    flat = errors.transpose(1, 0, 2).reshape(L, -1)
    covariance = await fed.sum(ERROR_PRODUCTS, flat @ flat.T)
    shrunk = covariance + np.diag(0.01 * covariance.diagonal() + 1e-9)
    weights = fed.site.once(lambda: convex_weights(shrunk))
    return _applied(Weighted(np.outer(weights, np.ones(rows.outputs))), evidence)


async def stacking(fed: Federation, evidence: Evidence) -> Combination:
    """Ridge regression of the labels on all modules' outputs, from summed products."""
    rows, (n, L, C) = evidence.rows, evidence.outputs.shape
    features, targets, w = evidence.outputs.reshape(n, L * C), rows.targets(), rows.weights()
    total = await fed.sum(OUTPUT_PRODUCTS, (features.T * w) @ np.hstack([features, targets]))
    penalties = max(total.trace() / (L * C), 1e-9) * 10.0 ** np.arange(-3, 2.1, 0.5)
    path = fed.site.once(lambda: PrimalPath.of(total[:, :-C], total[:, -C:], penalties))
    weights = fed.site.once(lambda: path.weights().reshape(-1, L, C, C))
    left_out = path.leave_one_out(features, targets, w)
    # A weak module's leave-one-out output is a constant less a trace of the row's label, which stacking can
    # learn to read. Only such a rule does worse when the module has seen the row, so the worse loss counts.
    index = fed.site.index
    seen = left_out + (evidence.fitted - evidence.outputs[:, index]) @ weights[:, index]
    losses = (await summed_loss(fed, np.concatenate([left_out, seen]), rows)).reshape(2, -1)
    k = best(losses.max(axis=0))
    return Combination(Weighted(weights[k]), (left_out, seen)[losses[:, k].argmax()][k], float(penalties[k]))


async def average(fed: Federation, evidence: Evidence) -> Combination:
    return _applied(Weighted(np.full(evidence.outputs.shape[1:], 1 / fed.site.count)), evidence)


async def vote(fed: Federation, evidence: Evidence) -> Combination:
    return _applied(Vote(), evidence)


async def nearest(fed: Federation, evidence: Evidence) -> Combination:
    """Weights that fall with the distance from each site's centroid. It suits sites that are clusters."""
    X = evidence.X
    given = await fed.gather(OWN_CENTROID, X.mean(axis=0) if len(X) >= limits.fewest_rows(fed) else None)
    members = await fed.broadcast(
        CENTROID_OWNERS, given and [i for i, c in enumerate(given) if c is not None]
    )
    if not members:
        raise FederationError(f"--combiner nearest needs a site of at least {fed.min_rows} rows (--min-rows)")
    centroids = await fed.broadcast(CENTROIDS, given and np.array([given[i] for i in members]))
    softnesses = X.shape[1] * np.array([1e-6, 0.03, 0.1, 0.3, 1, 3])
    return await _choose(fed, evidence, [Nearest(np.array(members), centroids, s) for s in softnesses])


COMBINERS: dict[str, Callable[[Federation, Evidence], Awaitable[Combination]]] = {
    "rn": regularization_network,
    "per-class": per_class,
    "constrained": constrained,
    "stacking": stacking,
    "average": average,
    "vote": vote,
    "nearest": nearest,
}


def check_combiner(name: str, sites: int, classes: int) -> None:
    """Refuse, before any training, a combiner whose sums would be too large."""
    size = {"stacking": sites * classes, "constrained": sites}.get(name, 0)
    if size > MOST_STACKED or sites * size**2 > 1 << 26:
        raise FederationError(
            f"--combiner {name} would have each of {sites:,} sites sum {size**2:,} products, "
            "which is too many. Use --combiner rn, or --method pooled"
        )


def _one_weight_each(G: Floats) -> Floats:
    weights = np.maximum(G.sum(axis=1), 0) + 1e-12
    return np.outer(weights / weights.sum(), np.ones(G.shape[1]))


def _applied(rule: Rule, evidence: Evidence) -> Combination:
    return Combination(rule, rule.scores(evidence.rows.X, evidence.outputs))


async def _choose(
    fed: Federation, evidence: Evidence, rules: Sequence[Rule], penalties: Sequence[float] | None = None
) -> Combination:
    scores = np.array([_applied(rule, evidence).scores for rule in rules])
    k = best(await summed_loss(fed, scores, evidence.rows)) if len(rules) > 1 else 0
    return Combination(rules[k], scores[k], penalties[k] if penalties else None)


async def _choose_penalty(
    fed: Federation, evidence: Evidence, solve: Callable[[float], Floats | None] | None
) -> Combination:
    """Site 0, which has `solve`, proposes G for each λ, and all sites score the proposals."""
    solved = {}
    if solve:
        wanted = [evidence.meta_ridge] if evidence.meta_ridge else [r * fed.site.count for r in META_RIDGES]
        solved = {penalty: G for penalty in wanted if (G := solve(penalty)) is not None}
        if evidence.with_pilot:
            solved = {penalty: _one_weight_each(G) for penalty, G in solved.items()}
        elif evidence.rows.target.numeric:
            # Among classes only the order of the scores counts. A number needs weights that add up to 1.
            solved = {penalty: G / G.sum() for penalty, G in solved.items() if G.sum() > 0}
    penalties = await fed.broadcast(META_PENALTIES, list(solved))
    if not penalties:
        raise FederationError(f"S + λI is singular. Raise --meta-ridge to about {fed.site.count}")
    proposals = await fed.broadcast(WEIGHTS, np.array(list(solved.values())))
    return await _choose(fed, evidence, [Weighted(G) for G in proposals], penalties)
