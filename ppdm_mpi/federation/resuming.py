"""Agreeing on where to resume. Only step numbers and the names of phases are sent."""

from __future__ import annotations

from collections import defaultdict

from ppdm_mpi.federation.checkpoints import State
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation

_SENTENCE = "The sites told each other how far their checkpoints had got."
STEPS = Release("checkpoint steps", _SENTENCE, "public", rows="none")
POSITION = Release("checkpoint position", _SENTENCE, "public", rows="none")
EARLIER_RUN = Release(
    "earlier run",
    "This run went on from a checkpoint. What the earlier run released to get there is in that run's ledger, "
    "and is not repeated here.",
    "public",
    rows="none",
)


async def resume(fed: Federation, name: str) -> State | None:
    """This site's state at the newest step of `name` that all sites hold. Reveals only step numbers."""
    if not fed.checkpoint.enabled:
        return None
    held = await fed.gather(STEPS, fed.checkpoint.steps(name))
    newest = max(set.intersection(*map(set, held)), default=None) if held else None
    step = await fed.broadcast(STEPS, newest)
    if step is None:
        return None
    fed.record(EARLIER_RUN)
    return fed.checkpoint.load(name, step)


async def agree_on_resume_point(fed: Federation) -> None:
    """Find out whether all sites still have their checkpoints, and say where each had got to.

    A launcher may kill all ranks before any can say so at the time.
    """
    checkpoint = fed.checkpoint
    positions = await fed.gather(POSITION, [checkpoint.exists, checkpoint.reached])
    complete = positions and all(exists for exists, _ in positions)
    checkpoint.complete = await fed.broadcast(POSITION, complete)
    if positions and any(exists for exists, _ in positions):
        sites = defaultdict(list)
        for site, (exists, phase) in enumerate(positions):
            sites[(phase or "starting") if exists else "no checkpoint"].append(str(site))
        places = (f"site{'s' * (len(who) > 1)} {', '.join(who)}: {phase}" for phase, who in sites.items())
        plan = "resuming from the checkpoint" if complete else "cannot resume without every site's checkpoint"
        fed.site.announce(f"{plan}. The earlier run had reached: {'; '.join(places)}")
