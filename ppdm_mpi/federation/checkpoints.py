"""Saving a site's state between phases.

A coroutine cannot be saved, so a protocol names its state explicitly. Keys and masks are never part of it.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

#: Arrays and JSON values by name.
State = dict[str, Any]

BEYOND_LIMITS = (
    "the checkpoint is from a release without limits on detail, and cannot go on within them. It is left as "
    "it is. Add --allow-row-sharing to finish that run, or name an empty folder with --checkpoint"
)


class Checkpoint:
    """One site's saved states. This base keeps nothing; `storage.checkpoints` keeps files."""

    enabled = False
    #: The phase that the site had reached in an earlier run.
    reached: str | None = None
    #: Whether an earlier run tied the checkpoint to its settings and data.
    exists = False
    #: False if another site has lost its checkpoint. Its data may have changed unseen, so no state is kept.
    complete = True
    #: Whether it was written before there were limits on detail. Known once it is bound.
    predates_limits = False

    def bind(self, settings: Any, *arrays: NDArray[Any] | None) -> None:
        """Tie the checkpoint to these settings (JSON) and this data, or refuse if it is tied to others."""

    def implied(self, settings: Any) -> dict[str, Any]:
        """The settings of training that its run had, and that its release had no option for."""
        return {}

    def save(self, name: str, state: State, step: int = 0) -> None:
        """Write a state now. The step before is kept too, since sites can be one apart."""

    def hold(self, name: str, state: State, step: int = 0) -> None:
        """Keep a state in memory, to be written only if the run is asked to stop."""

    def flush(self) -> None:
        """Write the held states."""

    def steps(self, name: str) -> list[int]:
        return []

    def load(self, name: str, step: int = 0) -> State | None:
        return None
