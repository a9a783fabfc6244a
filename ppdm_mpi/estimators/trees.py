"""`ppdm train --method trees` as scikit-learn estimators."""

from __future__ import annotations

from ppdm_mpi.estimators.classifiers import FederatedClassifier
from ppdm_mpi.estimators.regressors import FederatedRegressor
from ppdm_mpi.estimators.supervised import with_method


@with_method("trees")
class TreesClassifier(FederatedClassifier):
    """Boosted trees for classes, grown from masked sums. The held-out rows choose how many.

    The parameters are the flags of `ppdm train --method trees`. See docs/python.md.
    """


@with_method("trees")
class TreesRegressor(FederatedRegressor):
    """Boosted trees for a number or a count, grown from masked sums. The held-out rows choose how many.

    The parameters are the flags of `ppdm train --task regress --method trees`. See docs/python.md.
    """

    task: str = "regress"
