"""From what an estimator or a command has saved, to a fitted estimator."""

from __future__ import annotations

from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.classifiers import CommitteeClassifier, PooledRidgeClassifier
from ppdm_mpi.estimators.dictionary import CollaborativeDictionary
from ppdm_mpi.estimators.messages import warn
from ppdm_mpi.estimators.running import whole_number
from ppdm_mpi.jobs.opening import is_dictionary, read_dictionary
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import load_model


def load(
    path: PathLike, site: int | None = None
) -> CommitteeClassifier | PooledRidgeClassifier | CollaborativeDictionary:
    """The estimator in a model file or a dictionary's folder, with the values that were tuned as parameters.

    From a folder it takes the private file of `site`, or else of every site whose file can be read.
    """
    if is_dictionary(path):
        sites = None if site is None else [whole_number("site", site, least=0)]
        return CollaborativeDictionary._from_stored(*read_dictionary(path, sites, warn))
    model = load_model(path)
    if site is not None:
        raise InputError("a classifier is the same at all sites, so site does not apply", file=path)
    if model.trained.settings.method == "pooled":
        return PooledRidgeClassifier._from_model(model)
    return CommitteeClassifier._from_model(model)
