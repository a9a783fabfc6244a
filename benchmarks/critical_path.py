"""Simulating a run with one core for each site, on a network that is not at hand.

`record` runs all sites of the real program in one process, on one thread, and notes each site's processor
time between its messages. `replay` plays those notes back with a clock for each site. A message leaves when
its sender's link is free, takes bytes/bandwidth to send, and arrives one latency later. The last clock to
stop gives the critical path.

The model has no contention in switches or for a node's memory, and leaves out start-up and reading.
"""

from __future__ import annotations

import gc
import json
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from types import coroutine
from typing import Any, NamedTuple

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.scheduler import Scheduler
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.threads import use_threads


class Event(NamedTuple):
    """A site works for so many processor `seconds`, and then takes an action."""

    seconds: float
    #: "send", "receive", or the "pause" at the end of a phase.
    action: str
    phase: str = ""
    peer: int = -1
    topic: str = ""
    size: int = 0


#: Each site's events, in order.
Trace = list[list[Event]]


@dataclass(frozen=True)
class Network:
    latency: float = 2e-6
    bytes_per_second: float = 10e9
    #: The processor seconds of the transport's Python code, at each end of a message.
    overhead: float = 40e-6


class _RecordingSite(Site):
    def __init__(self, index: int, count: int, scheduler: Scheduler) -> None:
        super().__init__(index, count, scheduler)
        self.events: list[Event] = []
        self._unnoted, self._since = 0.0, 0.0

    @property
    def ranks(self) -> int:
        """The program must run as it would with a rank for each site."""
        return self.count

    def start_clock(self) -> None:
        self._since = time.thread_time()

    def stop_clock(self) -> None:
        self._unnoted += time.thread_time() - self._since

    def note(self, action: str, *details: Any) -> None:
        self.stop_clock()
        self.events.append(Event(self._unnoted, action, self.phase, *details))
        self._unnoted = 0.0
        self.start_clock()

    def enter(self, phase: str) -> None:
        self.note("pause")
        super().enter(phase)

    @coroutine
    def receive(self, sender: int | None, topic: str) -> Generator[None, None, Message]:
        self.stop_clock()
        message = yield from super().receive(sender, topic)
        self.start_clock()
        self.note("receive", message.sender, topic)
        return message

    def once(self, compute: Callable[[], Any]) -> Any:
        """On a rank of its own every site would take this step, so each is charged what it took the first."""

        def timed() -> tuple[Any, float]:
            began = time.thread_time()
            return compute(), time.thread_time() - began

        self.stop_clock()
        result, seconds = super().once(timed)
        self._unnoted += seconds
        self.start_clock()
        return result


class _InRounds(Scheduler):
    """Holds messages back until every site waits, and then delivers them all.

    Otherwise one site would run far ahead. The others would read its last message before their own work, and
    the replay would make them wait for it.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count, site_type=_RecordingSite)
        self._held: deque[Message] = deque()

    def post(self, message: Message) -> None:
        size = sum(array.nbytes for array in message.arrays) + len(json.dumps(message.header))
        self.sites[message.sender].note("send", message.to, message.topic, size)
        self._held.append(message)

    def _next(self, running: dict[int, Any]) -> Site:
        for _ in range(0 if self._ready else len(self._held)):
            super().post(self._held.popleft())
        return super()._next(running)


def record(count: int, program: Callable[[Federation], Awaitable[Any]]) -> Trace:
    """Run `program` at `count` sites, with masked sums on the hypercube."""

    async def at_site(site: Any) -> None:
        site.start_clock()
        await program(Federation(site, Terms()))
        site.note("pause")

    scheduler = _InRounds(count)
    # One site would otherwise pay for collecting all sites' garbage.
    gc.disable()
    try:
        with use_threads(1):
            scheduler.run(at_site)
    finally:
        gc.enable()
    return [site.events for site in scheduler.sites.values()]


def quickest(traces: Sequence[Trace]) -> Trace:
    """Each piece of work at its quickest among recordings of one run, so that other jobs' noise drops out."""
    return [
        [min(same, key=lambda event: event.seconds) for same in zip(*events, strict=True)]
        for events in zip(*traces, strict=True)
    ]


def replay(trace: Trace, network: Network) -> dict[str, Any]:
    """The seconds until the last site ends, and the critical path's part in each phase and on the network."""
    remaining = [deque(events) for events in trace]
    # A clock holds the seconds that led up to it, by phase. Its total is the time.
    clocks: list[Counter[str]] = [Counter() for _ in trace]
    link_free = [0.0] * len(trace)
    in_flight: dict[tuple[int, int, str], deque[Counter[str]]] = defaultdict(deque)
    ready, blocked = deque(range(len(trace))), {}
    while ready:
        site = ready.popleft()
        while remaining[site]:
            event, clock = remaining[site][0], clocks[site]
            if event.action == "receive" and not in_flight[event.peer, site, event.topic]:
                blocked[site] = event.peer, event.topic
                break
            remaining[site].popleft()
            clock[event.phase] += event.seconds
            if event.action == "receive":
                clocks[site] = max(
                    clock, in_flight[event.peer, site, event.topic].popleft(), key=Counter.total
                )
                clocks[site]["network"] += network.overhead
            elif event.action == "send":
                clock["network"] += network.overhead
                link_free[site] = max(link_free[site], clock.total()) + event.size / network.bytes_per_second
                arrival = clock.copy()
                arrival["network"] += link_free[site] + network.latency - clock.total()
                in_flight[site, event.peer, event.topic].append(arrival)
                if blocked.get(event.peer) == (site, event.topic):
                    del blocked[event.peer]
                    ready.append(event.peer)
    if blocked:
        raise ValueError(f"sites {sorted(blocked)} wait for messages that were never sent")
    last = max(clocks, key=Counter.total)
    return {"seconds": last.total(), "path": dict((+last).most_common())}
