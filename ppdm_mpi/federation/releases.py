"""Declaring what leaves a site. A protocol declares its releases beside the code that makes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ppdm_mpi.network.message import KINDS

ALL_SITES = "all sites"
SITE_ZERO = "site 0 and the sites on the way to it"
ONE_SITE = "one other site"
MODEL_FILE = "readers of the model file"

#: The fewest rows behind a release:
#:   none       it does not depend on rows, like a setting or a public key, or only through noisy totals
#:   any        it may rest on a single row, like a count or a class's name
#:   min-rows   the protocol withholds whatever has fewer than --min-rows rows behind it
#:   site       it is computed from the rows of one site, however few they are
RowsBehind = Literal["none", "any", "min-rows", "site"]

#: A release needs so many isolable rows for each of its features. See `limits`.
ROWS_PER_FEATURE = 5
#: The isolable rows of a run without limits.
UNLIMITED = 1 << 60


class Detail(NamedTuple):
    """The landmarks, ramps or terms behind a release, and the fewest rows that a recipient can isolate."""

    features: int
    rows: int


@dataclass(frozen=True)
class Release:
    """One quantity that leaves a site. Its topic and kind together identify it."""

    topic: str
    #: What the closing statement says of it. Releases that belong together may share a sentence.
    sentence: str
    #: One of the ledger's kinds. A sum is declared as "masked", and `--privacy` may make it another.
    kind: str = "masked"
    audience: str = ALL_SITES
    rows: RowsBehind = "any"
    #: The run can do without it, so a policy that forbids it withholds it and does not end the run.
    optional: bool = False
    #: The most that adding or removing one row can move it, in the L2 norm. None if there is no such bound.
    sensitivity: float | None = None
    #: It holds sums over features of the rows, so each use must state its detail: see `at`.
    detailed: bool = False
    detail: Detail | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the release {self.topic!r} has the unknown kind {self.kind!r}")

    @property
    def key(self) -> tuple[str, str]:
        return self.topic, self.kind

    @property
    def data_free(self) -> bool:
        return self.rows == "none"

    def at(self, features: int, rows: int) -> Release:
        """This release with so many features, for so many isolable rows."""
        return replace(self, detail=Detail(int(features), int(rows)))

    def kind_under(self, privacy: str) -> str:
        """The kind of its messages in a privacy mode."""
        return _KINDS_OF_SUMS[privacy] if self.kind == "masked" else self.kind


_KINDS_OF_SUMS = {"masks": "masked", "chunks": "chunk", "none": "unmasked"}


@dataclass(frozen=True)
class Plan:
    """All that a task may release. The sites consent to it first, and the door then lets nothing else out."""

    task: str
    releases: Sequence[Release]
    #: What all sites must have been given alike, as JSON values.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Runs to offer after a refusal, the nearest first: the change of flags, and that run's releases.
    alternatives: Mapping[str, Sequence[Release]] = field(default_factory=dict)
    #: Whether the run has anything for a checkpoint to save.
    resumable: bool = False
    #: What the run will warn of, for a dry run to say too.
    risks: Sequence[str] = ()
    #: The plans of a study's analyses, by name.
    parts: Mapping[str, Plan] = field(default_factory=dict)
