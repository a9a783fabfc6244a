"""What training starts from once the shared choices are made, and what it ends with."""

from __future__ import annotations

from dataclasses import dataclass

from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.classifier import Classifier
from ppdm_mpi.maths.rows import Rows
from ppdm_mpi.maths.scaling import Scaler
from ppdm_mpi.protocols.supervised.own_work import OwnWork
from ppdm_mpi.protocols.supervised.scoring import Assessment
from ppdm_mpi.protocols.supervised.settings import Settings


@dataclass(frozen=True)
class Problem:
    #: With σ, γ, the scaling and the basis size filled in.
    settings: Settings
    sigma: float
    ridge: float
    scaler: Scaler
    class_counts: Ints
    landmarks: Floats
    #: This site's own.
    rows: Rows
    own_work: OwnWork
    #: Whether every site needs the classifier, and not only site 0.
    everywhere: bool


@dataclass(frozen=True)
class Trained:
    #: None at a site that was not sent the modules that it would need.
    classifier: Classifier | None
    #: With all that was chosen filled in.
    settings: Settings
    sites: int
    class_counts: Ints
    assessment: Assessment
    #: The mutual validation matrix, at site 0 of a committee.
    S: Floats | None = None
    #: The form in which pooled ridge summed its statistics.
    form: str | None = None
