"""The module that travels in mutual validation, under the limits on detail.

It is fitted like the site's full module, but on the first few landmarks only: one feature for five of the
site's rows. It serves to fill S. The full module leaves inside the masked sum alone.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Detail
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.ramps import Ramps
from ppdm_mpi.methods.kernel.networks.ridge import fit_on_basis
from ppdm_mpi.methods.kernel.problem import Problem
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits
from ppdm_mpi.privacy.limits import count_unusual
from ppdm_mpi.study.selection import Isolable

#: A site that cannot afford so many features sends a module of zeros.
FEWEST_FEATURES = 4


class Module(NamedTuple):
    network: KernelModel
    #: Its outputs on the site's sampled rows, each left out of the fit.
    left_out: Floats
    #: Its features, and the site's rows behind them.
    detail: Detail
    #: How leaving each sampled row out changes every site's module, through a pilot that they share.
    shared_change: Floats | None = None


def small_module(fed: Federation, problem: Problem, full: Module) -> Module:
    """A module within the limits, with zeros for the weights that it does not use. It may be `full`."""
    rows, spec, fewest = problem.rows, problem.spec, limits.fewest_rows(fed)
    if rows.target.numeric:
        varied = count_unusual(rows.y[:, None], np.arange(1), fewest)[-1, 0] >= fewest
        kept = np.full(len(rows), varied)
    else:
        kept = rows.target.counts(rows.y)[rows.y] >= fewest
    bearing = Isolable(int(kept.sum()), rows.target.counts(rows.y[kept])).for_kernel(rows.X.shape[1])
    features = min(limits.most_features(bearing), full.detail.features)
    if features == full.detail.features and kept.all():
        return full

    weights = np.zeros(full.network.weights.shape)
    network = replace(full.network, weights=weights)
    if features < min(FEWEST_FEATURES, full.detail.features):
        return Module(network, np.zeros(full.left_out.shape), Detail(0, 0))
    constant = replace(spec, additive=spec.additive and Ramps.constant())
    basis = Basis(problem.landmarks[: features - constant.extra], problem.sigma, constant)
    sampled = kept[rows.sample]
    some = replace(rows.subset(kept), sample=kept.cumsum()[rows.sample[sampled]] - 1)
    fitted, of_kept = fit_on_basis(basis, some, problem.ridge, problem.settings.mixed)
    used = np.r_[: len(basis.landmarks), len(weights) - constant.extra : len(weights)]
    weights[used] = fitted.weights
    left_out = np.empty(full.left_out.shape)
    left_out[sampled], left_out[~sampled] = of_kept, fitted.outputs(rows.X[rows.sample[~sampled]])
    return Module(network, left_out, Detail(len(basis), bearing))
