"""The regularization network committee.

    module i:   (K + n_i·γ·I) W_i = Y_i         solved at site i; for unlike sites, see `pilot`
    S[i, j]     module i's hit rate at site j   see `validation`
    Y[i, c]     module i's hits on its own class-c rows, over the federation's count of class c
    committee:  Σ_i G[i, c]·f_i,c(x)            with G from a combiner, by default (S + λI)⁻¹Y at site 0

For a number, a hit rate is R² clipped to between 0 and 1, and G is scaled to add up to 1.

On the basis the committee is one more sum. Exact modules have their own centres, so site 0 collects them.

Under the limits on detail, S and the choice of G come from small modules: see `small_module`. The full ones
are summed once, since sums under several weightings could be solved for each.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import MODEL_FILE, SITE_ZERO, UNLIMITED, Detail, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sharing import for_every_user
from ppdm_mpi.methods.kernel.committee import combiners, mutual_validation, pilot
from ppdm_mpi.methods.kernel.committee.combiners import COMBINERS, Evidence
from ppdm_mpi.methods.kernel.committee.mutual_validation import module_in, send_module, validate
from ppdm_mpi.methods.kernel.committee.small_module import Module, small_module
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.exact import fit_exact
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.pooled.iterative import fit_module
from ppdm_mpi.methods.kernel.predictor import Rule, Vote, Weighted, module_outputs
from ppdm_mpi.methods.kernel.problem import Fit, Problem
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.settings import Settings

_RATED = (
    "Site 0, the sites on the way to it and the model file got every module's hit rate at every site, and "
    "its hits on each of its own site's classes. These show about how many rows of each class a site holds."
)
RATES = Release("validation rates", _RATED, "rate", SITE_ZERO, rows="site")
OWN_HITS = Release("own hits", _RATED, "rate", SITE_ZERO, rows="site")
COMMITTEE = Release(
    "committee", "All sites learned the weighted sum of the modules, which is the model.", detailed=True
)
KEPT_MODULE = Release(
    "kept module", "The model file holds each site's module.", "module", MODEL_FILE, "site", detailed=True
)
KEPT_ROWS = Release("kept module", "The model file holds every training row.", "rows", MODEL_FILE)
FOLD_MODULE = Release(
    "module without a fold",
    "To assess the committee, every site sent every other site a module that left out a fold.",
    "module",
    rows="site",
)
FOLD_ROWS = Release("module without a fold", mutual_validation.EXACT_MODULE.sentence, "rows")

#: The combiners that work on the full modules' own outputs, for which small modules cannot stand in.
_OF_OUTPUTS = ("stacking", "vote", "nearest")


def releases(settings: Settings) -> list[Release]:
    kept = [KEPT_ROWS] if settings.exact else [COMMITTEE, *[KEPT_MODULE] * settings.keep_modules]
    if settings.exact or settings.combiner in ("vote", "nearest"):  # only without the limits
        kept.append(FOLD_ROWS if settings.exact else FOLD_MODULE)
    return [
        *pilot.RELEASES * (settings.family == "laplace" and not settings.exact),
        *mutual_validation.releases(settings.exact),
        RATES,
        OWN_HITS,
        *combiners.RELEASES.get(settings.combiner, ()),
        *combiners.RELEASES["rn"] * (settings.combiner in _OF_OUTPUTS),
        *kept,
    ]


async def fit_committee(fed: Federation, problem: Problem) -> Fit:
    site, settings, sample = fed.site, problem.settings, problem.rows.sampled()
    module, sent, alone = await _train_modules(fed, problem)
    found = await validate(fed, problem, sent.network, sent.detail)

    site.enter("combining the modules")
    rates = await fed.gather(RATES, found.rates)
    Y = await fed.gather(OWN_HITS, _shares_of_hits(fed, problem, _hits(problem, module.network)))
    outputs, fitted = found.outputs, found.outputs[:, site.index].copy()
    if sent.shared_change is not None:
        outputs = outputs + sent.shared_change[:, None]
    outputs[:, site.index] = sent.left_out
    evidence = Evidence(
        sample,
        outputs,
        fitted,
        problem.rows.X,
        _with_unrated_filled(np.array(rates)) if rates else None,
        np.array(Y) if Y else None,
        settings.meta_ridge,
        problem.with_pilot,
    )
    combination = await COMBINERS[settings.combiner](fed, evidence)

    rule, network, left_out = combination.rule, None, combination.scores
    modules = await _collect(fed, problem, sent) if settings.exact or settings.keep_modules else ()
    if isinstance(rule, Weighted) and not settings.exact:
        network = await _summed(fed, problem, rule, module.network)
        if fed.limited:
            shared = 0 if module.shared_change is None else module.shared_change
            own = module.left_out - module.network.outputs(sample.X) - shared
            left_out = network.outputs(sample.X) + shared + own * rule.weights[site.index]
    elif isinstance(rule, Weighted) and modules:
        network = rule.merged(modules)
    return Fit(
        network,
        left_out,
        rule=rule,
        modules=modules,
        alone=alone.left_out,
        votes=None if settings.outcome.numeric or fed.limited else Vote().scores(sample.X, outputs),
        S=await for_every_user(fed, RATES, rates and np.array(rates)[:, :, 0]),
        meta_ridge=combination.penalty if settings.combiner in ("rn", "per-class") else None,
    )


async def held_out_committee(
    fed: Federation, problem: Problem, rule: Rule, X: Floats, for_rule: Floats
) -> tuple[KernelModel | None, Floats, Floats]:
    """A committee of new modules under a given rule: its network if it is one, and its scores at X and this
    site's alone.

    `for_rule` holds the same rows as X, in the space that the rule was made in.
    """
    site = fed.site
    module, _, alone = (each.network for each in await _train_modules(fed, problem, to_validate=False))
    site.enter("assessing the model")
    if isinstance(rule, Weighted) and not problem.settings.exact:
        network = await _summed(fed, problem, rule, module)
        outputs = module_outputs([network, alone], X)
        return network, outputs[:, 0], outputs[:, 1]
    release = FOLD_ROWS if problem.settings.exact else FOLD_MODULE
    outputs = np.empty((len(X), site.count, problem.rows.outputs))
    outputs[:, site.index] = module.outputs(X)
    for distance in range(1, site.count):
        sender = (site.index - distance) % site.count
        send_module(fed, release, (site.index + distance) % site.count, module)
        outputs[:, sender] = module_in(await fed.receive(release, sender), module).outputs(X)
    own = outputs[:, site.index] if module is alone else alone.outputs(X)
    return None, rule.scores(for_rule, outputs), own


def within_limits(fed: Federation, settings: Settings) -> Settings:
    """The settings, without what would need full modules to travel."""
    lifts = "--allow-row-sharing lifts this limit"
    if fed.limited and settings.combiner in _OF_OUTPUTS:
        fed.site.announce(
            f"--combiner {settings.combiner} needs the sites' full modules, which could give rows away, so "
            f"rn takes its place. {lifts}"
        )
        return replace(settings, combiner="rn", keep_modules=False)
    if fed.limited and settings.keep_modules:
        fed.site.announce(f"--keep-modules keeps only the small modules that fill S. {lifts}")
    return settings


def _hits(problem: Problem, network: KernelModel) -> Floats:
    rows = problem.rows
    return np.maximum(rows.target.hits(network.outputs(rows.X)[:, None], rows.y)[0], 0)


def _shares_of_hits(fed: Federation, problem: Problem, hits: Floats) -> Floats:
    """This site's row of Y."""
    settings, counts, rows = problem.settings, problem.class_counts, len(problem.rows)
    if fed.limited and rows < limits.fewest_rows(fed):
        hits = rows * counts / counts.sum()  # its hits would show its few rows' classes
    # Modules that explain nothing of a number still share the weight, by their rows.
    hits = np.maximum(hits, 1e-3 * rows) if settings.outcome.numeric else hits
    return hits / np.maximum(counts if settings.divisor == "class" else counts.sum(), 1)


def _with_unrated_filled(rates: Floats) -> Floats:
    """A module without a hit anywhere was not sent. It gets the others' mean rates, and so goes by Y."""
    rated = np.count_nonzero(rates[:, :, 0], axis=1) > 0
    return np.where(rated[:, None, None], rates, rates[rated].mean(axis=0)) if rated.any() else rates


async def _summed(fed: Federation, problem: Problem, rule: Weighted, module: KernelModel) -> KernelModel:
    term = rule.term(fed.site.index, module)
    return replace(module, weights=await fed.sum(problem.at_detail(COMMITTEE), term))


async def _train_modules(
    fed: Federation, problem: Problem, to_validate: bool = True
) -> tuple[Module, Module, Module]:
    """This site's module in the committee, the one that may travel, and the network of its rows alone."""
    fed.site.enter("training the modules")
    basis = None if problem.settings.exact else fed.site.once(problem.basis)
    detail = Detail(len(basis or ()), len(problem.rows) if fed.limited else UNLIMITED)
    module = sent = alone = Module(*await _train_alone(fed, problem, basis), detail)
    if basis is not None and problem.with_pilot:
        module = sent = await pilot.refit_around_pilot(fed, problem, basis, detail)
    if fed.limited and to_validate:
        sent = small_module(fed, problem, alone)
    return module, sent, alone


async def _train_alone(fed: Federation, problem: Problem, basis: Basis | None) -> tuple[KernelModel, Floats]:
    """Without a basis it is exact. Without rows, it outputs 0."""
    rows, exact = problem.rows, basis is None
    centres = rows.X if exact else problem.landmarks
    if state := problem.saved_work.load("module"):
        return KernelModel(centres, state["weights"], problem.sigma, problem.spec), state["left_out"]
    if not len(rows):
        centres = np.zeros((1, rows.X.shape[1])) if exact else centres
        weights = np.zeros((len(centres) + problem.spec.extra, rows.outputs))
        return KernelModel(centres, weights, problem.sigma, problem.spec), weights[:0]
    if basis is None:
        module, left_out = fit_exact(rows, problem.sigma, problem.ridge, problem.settings.mixed, problem.spec)
    else:
        module, left_out = await fit_module(fed, problem, basis)
    problem.saved_work.save("module", {"weights": module.weights, "left_out": left_out})
    return module, left_out


async def _collect(fed: Federation, problem: Problem, own: Module) -> tuple[KernelModel, ...]:
    """All modules, at the sites that need the classifier."""
    site, exact, module = fed.site, problem.settings.exact, own.network
    keepers = range(site.count if problem.everywhere else 1)
    release = KEPT_ROWS if exact else KEPT_MODULE.at(*own.detail)
    fed.record(release)
    for keeper in keepers:
        if keeper != site.index:
            send_module(fed, release, keeper, module)
    modules = []
    for other in range(site.count) if site.index in keepers else ():
        modules.append(
            module if other == site.index else module_in(await fed.receive(release, other), module)
        )
    return tuple(modules)
