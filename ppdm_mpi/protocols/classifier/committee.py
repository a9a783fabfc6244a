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

from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.basis import Basis
from ppdm_mpi.maths.classifier import Classifier, Vote, Weighted
from ppdm_mpi.maths.exact import fit_exact
from ppdm_mpi.maths.kernel import Network
from ppdm_mpi.maths.ridge import fit_on_basis
from ppdm_mpi.protocols.classifier.combiners import COMBINERS, Evidence
from ppdm_mpi.protocols.classifier.results import Plan, Trained
from ppdm_mpi.protocols.classifier.scoring import assess
from ppdm_mpi.protocols.classifier.validation import module_in, send_module, validate
from ppdm_mpi.protocols.federation import Federation


async def train_committee(fed: Federation, plan: Plan) -> Trained:
    site, settings, sample = fed.site, plan.settings, plan.rows.sampled()
    module, left_out = _train_module(fed, plan)
    found = await validate(fed, plan, module)
    if settings.exact:
        site.disclose("The model file holds every training row.")
    if site.count > 1:
        site.disclose(_EXACT_MODULES if settings.exact else _BASIS_MODULES)
        site.disclose(_RATES)

    site.enter("combining the modules")
    divisor = plan.class_counts if settings.divisor == "class" else plan.class_counts.sum()
    rates = await fed.gather("validation rates", found.rates, kind="rate")
    Y = await fed.gather("own hits", found.own_hits / np.maximum(divisor, 1), kind="rate")
    outputs, fitted = found.outputs, found.outputs[:, site.index].copy()
    outputs[:, site.index] = left_out
    evidence = Evidence(
        sample, outputs, fitted, plan.rows.X, _stacked(rates), _stacked(Y), settings.meta_ridge
    )
    combination = await COMBINERS[settings.combiner](fed, evidence)

    rule, network = combination.rule, None
    modules = await _collect(fed, plan, module) if settings.exact or settings.keep_modules else ()
    if isinstance(rule, Weighted) and not settings.exact:
        network = replace(module, weights=await fed.sum("committee", rule.term(site.index, module)))
    elif isinstance(rule, Weighted) and modules:
        network = rule.merged(modules)

    votes = Vote().scores(sample.X, outputs)
    assessment = await assess(fed, sample, combination.scores, left_out, votes, settings.per_site)
    classifier = Classifier(plan.scaler, network, rule, modules, assessment.sharpness)
    if settings.combiner in ("rn", "per-class"):
        settings = replace(settings, meta_ridge=combination.penalty)
    S = None if evidence.rates is None else evidence.rates[:, :, 0]
    return Trained(
        classifier if network or modules else None, settings, site.count, plan.class_counts, assessment, S
    )


def _train_module(fed: Federation, plan: Plan) -> tuple[Network, Floats]:
    """This site's module, and its leave-one-out outputs on the sampled rows."""
    site, rows, exact = fed.site, plan.rows, plan.settings.exact
    site.enter("training the modules")
    basis = None if exact else site.once(lambda: Basis(plan.landmarks, plan.sigma))
    if state := plan.saved.load("module"):
        return Network(rows.X if exact else plan.landmarks, state["weights"], plan.sigma), state["left_out"]
    if basis is None:
        module, left_out = fit_exact(rows, plan.sigma, plan.ridge, plan.settings.mixed)
    else:
        module, left_out = fit_on_basis(basis, rows, plan.ridge, plan.settings.mixed, site.progress)
    plan.saved.save("module", {"weights": module.weights, "left_out": left_out})
    return module, left_out


async def _collect(fed: Federation, plan: Plan, module: Network) -> tuple[Network, ...]:
    """All modules, at the sites that need the classifier."""
    site, exact = fed.site, plan.settings.exact
    keepers = range(site.count if plan.everywhere else 1)
    if not exact:
        site.disclose("The model file holds each site's module.")
    for keeper in keepers:
        if keeper != site.index:
            send_module(site, keeper, "kept module", module, exact)
    modules = []
    for other in range(site.count) if site.index in keepers else ():
        modules.append(
            module if other == site.index else module_in(await site.receive(other, "kept module"), module)
        )
    return tuple(modules)


def _stacked(parts: list[Floats] | None) -> Floats | None:
    return None if parts is None else np.array(parts)


_EXACT_MODULES = "Every site's training rows went to every other site."
_BASIS_MODULES = (
    "Every site's module went to every other site. A module holds no rows, but a small site's rows can be "
    "worked out from it."
)
_RATES = (
    "Each site learned its module's hit rate at every site. Site 0, the sites on the way to it and the model "
    "file got all of these, and with the committee's weights they show about how many rows of each class "
    "each site holds."
)
