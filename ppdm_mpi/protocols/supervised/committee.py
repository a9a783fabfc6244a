"""The regularization network committee.

    module i:   (K + n_i·γ·I) W_i = Y_i         solved at site i
    S[i, j]     module i's hit rate at site j   see `validation`
    Y[i, c]     module i's hits on its own class-c rows, over the federation's count of class c
    committee:  Σ_i G[i, c]·f_i,c(x)            with G from a combiner, by default (S + λI)⁻¹Y at site 0

On the basis the committee is one more sum. Exact modules have their own centres, so site 0 collects them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import MODEL_FILE, SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.basis import Basis
from ppdm_mpi.maths.classifier import Classifier, Vote, Weighted
from ppdm_mpi.maths.exact import fit_exact
from ppdm_mpi.maths.kernel import KernelModel
from ppdm_mpi.maths.ridge import fit_on_basis
from ppdm_mpi.protocols.supervised import census, combiners, validation
from ppdm_mpi.protocols.supervised.combiners import COMBINERS, Evidence
from ppdm_mpi.protocols.supervised.results import Problem, Trained
from ppdm_mpi.protocols.supervised.scoring import assess
from ppdm_mpi.protocols.supervised.settings import Settings
from ppdm_mpi.protocols.supervised.validation import module_in, send_module, validate

_RATED = (
    "Site 0, the sites on the way to it and the model file got every module's hit rate at every site, and "
    "its hits on each of its own site's classes. These show about how many rows of each class a site holds."
)
RATES = Release("validation rates", _RATED, "rate", SITE_ZERO, rows="site")
OWN_HITS = Release("own hits", _RATED, "rate", SITE_ZERO, rows="site")
COMMITTEE = Release("committee", "All sites learned the weighted sum of the modules, which is the model.")
KEPT_MODULE = Release("kept module", "The model file holds each site's module.", "module", MODEL_FILE, "site")
KEPT_ROWS = Release("kept module", "The model file holds every training row.", "rows", MODEL_FILE)


def releases(settings: Settings) -> list[Release]:
    kept = [KEPT_ROWS] if settings.exact else [COMMITTEE, *[KEPT_MODULE] * settings.keep_modules]
    return [
        *(() if settings.exact else census.COMMITTEE_RELEASES),
        *validation.releases(settings.exact),
        RATES,
        OWN_HITS,
        *combiners.RELEASES.get(settings.combiner, ()),
        *kept,
    ]


async def train_committee(fed: Federation, problem: Problem) -> Trained:
    site, settings, sample = fed.site, problem.settings, problem.rows.sampled()
    module, left_out = _train_module(fed, problem)
    found = await validate(fed, problem, module)

    site.enter("combining the modules")
    divisor = problem.class_counts if settings.divisor == "class" else problem.class_counts.sum()
    rates = await fed.gather(RATES, found.rates)
    Y = await fed.gather(OWN_HITS, found.own_hits / np.maximum(divisor, 1))
    outputs, fitted = found.outputs, found.outputs[:, site.index].copy()
    outputs[:, site.index] = left_out
    evidence = Evidence(
        sample, outputs, fitted, problem.rows.X, _stacked(rates), _stacked(Y), settings.meta_ridge
    )
    combination = await COMBINERS[settings.combiner](fed, evidence)

    rule, network = combination.rule, None
    modules = await _collect(fed, problem, module) if settings.exact or settings.keep_modules else ()
    if isinstance(rule, Weighted) and not settings.exact:
        network = replace(module, weights=await fed.sum(COMMITTEE, rule.term(site.index, module)))
    elif isinstance(rule, Weighted) and modules:
        network = rule.merged(modules)

    votes = Vote().scores(sample.X, outputs)
    assessment = await assess(fed, sample, combination.scores, left_out, votes, settings.per_site)
    classifier = Classifier(problem.scaler, network, rule, modules, assessment.sharpness)
    if settings.combiner in ("rn", "per-class"):
        settings = replace(settings, meta_ridge=combination.penalty)
    S = None if evidence.rates is None else evidence.rates[:, :, 0]
    return Trained(
        classifier if network or modules else None, settings, site.count, problem.class_counts, assessment, S
    )


def _train_module(fed: Federation, problem: Problem) -> tuple[KernelModel, Floats]:
    """This site's module, and its leave-one-out outputs on the sampled rows."""
    site, rows, exact = fed.site, problem.rows, problem.settings.exact
    site.enter("training the modules")
    basis = None if exact else site.once(lambda: Basis(problem.landmarks, problem.sigma))
    if state := problem.own_work.load("module"):
        return KernelModel(rows.X if exact else problem.landmarks, state["weights"], problem.sigma), state[
            "left_out"
        ]
    if basis is None:
        module, left_out = fit_exact(rows, problem.sigma, problem.ridge, problem.settings.mixed)
    else:
        module, left_out = fit_on_basis(basis, rows, problem.ridge, problem.settings.mixed, site.progress)
    problem.own_work.save("module", {"weights": module.weights, "left_out": left_out})
    return module, left_out


async def _collect(fed: Federation, problem: Problem, module: KernelModel) -> tuple[KernelModel, ...]:
    """All modules, at the sites that need the classifier."""
    site, exact = fed.site, problem.settings.exact
    keepers = range(site.count if problem.everywhere else 1)
    release = KEPT_ROWS if exact else KEPT_MODULE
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


def _stacked(parts: list[Floats] | None) -> Floats | None:
    return None if parts is None else np.array(parts)
