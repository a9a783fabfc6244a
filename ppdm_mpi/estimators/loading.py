"""From what an estimator or a command has saved, to a fitted estimator."""

from __future__ import annotations

from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.blend import BlendClassifier, BlendRegressor
from ppdm_mpi.estimators.classifiers import CommitteeClassifier, PooledRidgeClassifier
from ppdm_mpi.estimators.dictionary import CollaborativeDictionary
from ppdm_mpi.estimators.linear import LinearClassifier, LinearRegressor
from ppdm_mpi.estimators.messages import warn
from ppdm_mpi.estimators.regressors import CommitteeRegressor, PooledRidgeRegressor
from ppdm_mpi.estimators.running import whole_number
from ppdm_mpi.estimators.supervised import SupervisedEstimator
from ppdm_mpi.estimators.survival import CoxRegressor, CoxTreesRegressor
from ppdm_mpi.estimators.trees import TreesClassifier, TreesRegressor
from ppdm_mpi.jobs.opening import is_dictionary, read_dictionary
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.model import load_model

#: The estimator for each task and method of `ppdm train`.
_ESTIMATORS: dict[tuple[str, str], type[SupervisedEstimator]] = {
    (kind._task, kind._method): kind
    for kind in (
        BlendClassifier,
        BlendRegressor,
        CommitteeClassifier,
        PooledRidgeClassifier,
        CommitteeRegressor,
        PooledRidgeRegressor,
        LinearClassifier,
        LinearRegressor,
        CoxRegressor,
        CoxTreesRegressor,
        TreesClassifier,
        TreesRegressor,
    )
}


def load(path: PathLike, site: int | str | None = None) -> Any:
    """The estimator in a model file or a dictionary's folder, with the values that were tuned as parameters.

    From a folder it takes the private file of `site`, or else of every site whose file can be read.
    """
    if is_dictionary(path):
        sites = (
            None if site is None else [site if isinstance(site, str) else whole_number("site", site, least=0)]
        )
        return CollaborativeDictionary._from_stored(*read_dictionary(path, sites, warn))
    model = load_model(path)
    if site is not None:
        raise InputError("a model is the same at all sites, so site does not apply", file=path)
    settings = model.trained.settings
    # The private method is what the pooled estimators use when they are given `epsilon`.
    method = "pooled" if settings.method == "private" else settings.method
    return _ESTIMATORS["regress" if settings.outcome.numeric else settings.task, method]._from_model(model)
