"""What a heartbeat says: where a site has got to, and how its run has ended."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import NamedTuple

from ppdm_mpi.errors import InputError, PeerFailed, PpdmError, Stopped
from ppdm_mpi.network.message import Malformed
from ppdm_mpi.network.secure.handshake import Identity

#: The phase is padded, so that a heartbeat's size does not tell it to the broker.
_LAYOUT = struct.Struct("!BH80sf?")


class State(IntEnum):
    RUNNING = 0
    DONE = 1
    #: The rest end the run at all sites.
    STOPPED = 2
    REFUSED = 3
    FAILED = 4
    SILENT = 5
    RESTARTED = 6
    CUT_OFF = 7
    DEADLOCKED = 8
    INTERRUPTED = 9


#: An error's own text may quote data, so it stays at its site. The others get one of these.
_CAUSES = {
    State.REFUSED: "{site} refused its input or the run's settings while {phase}; that site has the cause",
    State.FAILED: "{site} failed while {phase}; that site has the cause",
    State.SILENT: "{site} has died, stalled or lost its connection while {phase}: no sign of life in time",
    State.RESTARTED: "{site} has died while {phase}, and has been started again",
    State.CUT_OFF: "messages for {site} keep being lost or altered while {phase}. "
    "The broker must pass messages of 64 KiB unchanged",
    State.DEADLOCKED: "every site is waiting for another, {site} while {phase}. "
    "Were they all given the same command?",
    State.INTERRUPTED: "{site} was interrupted while {phase}",
}
_TOO_LATE = (
    "this site, {site}, was paused or cut off while {phase} and is back too late: the others have given up"
)


class Status(NamedTuple):
    """After a failure, `site` and `phase` say where it arose, which may be at a third site."""

    state: State
    site: int
    phase: str
    #: The seconds for which the sender has had nothing to do but wait.
    idle: float = 0.0
    #: Whether the sender knows that the recipient's run has ended.
    knows_your_end: bool = False

    @classmethod
    def after(cls, error: PpdmError, site: int, phase: str) -> Status:
        if isinstance(error.__cause__, KeyboardInterrupt):
            return cls(State.INTERRUPTED, site, phase)
        states = {Stopped.status: State.STOPPED, InputError.status: State.REFUSED}
        return cls(states.get(error.status, State.FAILED), site, phase)

    @classmethod
    def parse(cls, data: bytes, sites: int) -> Status:
        if len(data) != _LAYOUT.size:
            raise Malformed("its heartbeat has the wrong length")
        state, site, padded, idle, knows_your_end = _LAYOUT.unpack(data)
        if state > max(State) or site >= sites:
            raise Malformed("its heartbeat names no known state or site")
        phase = "".join(filter(str.isprintable, padded.decode(errors="ignore")))
        return cls(State(state), site, phase, idle, knows_your_end)

    def pack(self) -> bytes:
        return _LAYOUT.pack(self.state, self.site, self.phase.encode(), self.idle, self.knows_your_end)

    @property
    def ended(self) -> bool:
        return self.state != State.RUNNING

    @property
    def failed(self) -> bool:
        return self.state > State.DONE

    def as_error(self, own: Identity) -> PpdmError:
        """As site `own` reports it."""
        if self.state == State.STOPPED:
            return Stopped()
        late = self.state == State.SILENT and self.site == own.site
        cause = (_TOO_LATE if late else _CAUSES[self.state]).format(
            site=own.roster.label(self.site), phase=self.phase
        )
        if self.state in (State.SILENT, State.RESTARTED, State.INTERRUPTED):
            cause += ". Run the same commands again; with --checkpoint they resume"
        return PeerFailed(cause, InputError.status if self.state == State.REFUSED else PpdmError.status)
