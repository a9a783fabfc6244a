"""Mixtures of exponential-family atoms: the families, the local half of EM, and alarms."""

from ppdm_mpi.monitoring.atoms.diagonal import DiagonalGaussian
from ppdm_mpi.monitoring.atoms.discrete import Bernoulli, Categorical, Poisson
from ppdm_mpi.monitoring.atoms.family import NO_PRIOR, Atoms, Columns, Family, Prior
from ppdm_mpi.monitoring.atoms.gaussian import FullGaussian, SparseGaussian
from ppdm_mpi.monitoring.atoms.mixture import Mixture

FAMILIES: dict[str, type[Family]] = {
    "gaussian": FullGaussian,
    "diagonal": DiagonalGaussian,
    "sparse": SparseGaussian,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
}

__all__ = [
    "FAMILIES",
    "NO_PRIOR",
    "Atoms",
    "Columns",
    "DiagonalGaussian",
    "Family",
    "FullGaussian",
    "Mixture",
    "Prior",
]
