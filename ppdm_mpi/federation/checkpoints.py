"""Saving a site's state between phases, and agreeing on where to resume.

A coroutine cannot be saved, so a protocol names its state explicitly. Keys and masks are never part of it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from ppdm_mpi.federation.session import Federation

#: Arrays and JSON values by name.
State = dict[str, Any]


class Checkpoint:
    """One site's saved states. This base keeps nothing; `storage.checkpoints` keeps files."""

    enabled = False
    #: The phase that the site had reached in an earlier run.
    reached: str | None = None
    #: Whether an earlier run tied the checkpoint to its settings and data.
    exists = False
    #: False if another site has lost its checkpoint. Its data may have changed unseen, so no state is kept.
    complete = True

    def bind(self, settings: Any, *arrays: NDArray[Any] | None) -> None:
        """Tie the checkpoint to these settings (JSON) and this data, or refuse if it is tied to others."""

    def save(self, name: str, state: State, step: int = 0) -> None:
        """Write a state now. The step before is kept too, since sites can be one apart."""

    def hold(self, name: str, state: State, step: int = 0) -> None:
        """Keep a state in memory, to be written only if the run is asked to stop."""

    def steps(self, name: str) -> list[int]:
        return []

    def load(self, name: str, step: int = 0) -> State | None:
        return None


async def resume(fed: Federation, name: str) -> State | None:
    """This site's state at the newest step of `name` that all sites hold. Reveals only step numbers."""
    if not fed.checkpoint.enabled:
        return None
    held = await fed.gather("checkpoint steps", fed.checkpoint.steps(name))
    newest = max(set.intersection(*map(set, held)), default=None) if held else None
    step = await fed.broadcast("checkpoint steps", newest)
    return None if step is None else fed.checkpoint.load(name, step)


async def agree_on_resume_point(fed: Federation) -> None:
    """Find out whether all sites still have their checkpoints, and say where each had got to.

    A launcher may kill all ranks before any can say so at the time.
    """
    checkpoint = fed.checkpoint
    stock = await fed.gather("checkpoint position", [checkpoint.exists, checkpoint.reached])
    complete = stock and all(exists for exists, _ in stock)
    checkpoint.complete = await fed.broadcast("checkpoint position", complete)
    if stock and any(exists for exists, _ in stock):
        sites = defaultdict(list)
        for site, (exists, phase) in enumerate(stock):
            sites[(phase or "starting") if exists else "no checkpoint"].append(str(site))
        places = (f"site{'s' * (len(who) > 1)} {', '.join(who)}: {phase}" for phase, who in sites.items())
        plan = "resuming from the checkpoint" if complete else "cannot resume without every site's checkpoint"
        fed.site.announce(f"{plan}. The earlier run had reached: {'; '.join(places)}")
