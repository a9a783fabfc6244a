"""Mixtures of exponential-family atoms: the families, the local half of EM, and alarms."""

from ppdm_mpi.maths.mixture.diagonal import DiagonalGaussian
from ppdm_mpi.maths.mixture.discrete import Bernoulli, Categorical, Poisson
from ppdm_mpi.maths.mixture.family import NO_PRIOR, Atoms, Columns, Family, Prior
from ppdm_mpi.maths.mixture.gaussian import FullGaussian, SparseGaussian
from ppdm_mpi.maths.mixture.model import Mixture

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
