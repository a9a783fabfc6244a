"""A site as its program sees it. `send` is the only way out."""

from __future__ import annotations

import json
import types
from collections import deque
from collections.abc import Callable, Generator, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

from ppdm_mpi.errors import site_label
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import KINDS, Message, frozen

T = TypeVar("T")


class Company(NamedTuple):
    """What the sites are to each other. `Site` explains the fields. No model may depend on them."""

    names: tuple[str, ...] | None = None
    authenticated: bool = False
    own_users: bool = False


class Host(Protocol):
    """What a site needs of the scheduler that runs it."""

    ledger: Ledger
    on_warning: Callable[[str], None]
    memo: dict[Hashable, Any]
    ranks: int
    company: Company

    @property
    def sites(self) -> Mapping[int, Site]: ...
    def post(self, message: Message) -> None: ...
    def attend(self) -> None: ...
    def charge(self, phase: str) -> None: ...
    def once(self, index: int, compute: Callable[[], T]) -> T: ...


class Site:
    """Site `index` of `count`, with its mailbox."""

    def __init__(self, index: int, count: int, scheduler: Host) -> None:
        self.index = index
        self.count = count
        self.phase = "starting"
        self.done_share: float | None = None
        self.awaited: tuple[int | None, str] | None = None
        self.on_enter: Callable[[str], None] | None = None
        self._scheduler = scheduler
        self._mail: dict[str, dict[int, deque[Message]]] = {}

    @property
    def hosted(self) -> int:
        """The sites that share this rank's memory. No result may depend on it."""
        return len(self._scheduler.sites)

    @property
    def ranks(self) -> int:
        """The processes that host the sites. No result may depend on it."""
        return self._scheduler.ranks

    @property
    def ledger(self) -> Ledger:
        """The record of what leaves this site."""
        return self._scheduler.ledger

    @property
    def names(self) -> tuple[str, ...] | None:
        """Every site's name, from the roster or from `--names`."""
        return self._scheduler.company.names

    @property
    def name(self) -> str | None:
        return self.names[self.index] if self.names else None

    @property
    def authenticated(self) -> bool:
        """Whether only a message's recipient can read it, and can be sure of its sender."""
        return self._scheduler.company.authenticated

    @property
    def own_users(self) -> bool:
        """Whether each site has a user of its own, who must be given the result and the warnings."""
        return self._scheduler.company.own_users

    def send(self, to: int, topic: str, kind: str, *arrays: NDArray[Any], header: Any = None) -> None:
        """Write the ledger, then post the message without waiting.

        The arrays are not copied, so they become read-only. The header is any JSON value.
        """
        if kind not in KINDS or not 0 <= to < self.count:
            raise ValueError(f"cannot send a message of kind {kind!r} to site {to}")
        size = 0
        if header is not None:
            # The round trip gives a site on this rank just what a site on another would get.
            text = json.dumps(header)
            size, header = len(text), json.loads(text)
        for array in arrays:
            size += array.nbytes
            array.setflags(write=False)
        message = Message(self.index, int(to), topic, kind, tuple(map(frozen, arrays)), header)
        self._scheduler.ledger.record(message, size, self.phase)
        self._scheduler.post(message)

    @types.coroutine
    def receive(self, sender: int | None, topic: str) -> Generator[None, None, Message]:
        """Wait for the oldest unread message on `topic` from `sender`, or from anyone if that is None."""
        queues = self._mail.setdefault(topic, {})
        if not (queues if sender is None else sender in queues):
            self.awaited = (sender, topic)
            yield
        if sender is None:
            sender = next(iter(queues))
        message = queues[sender].popleft()
        if not queues[sender]:
            del queues[sender]
        return message

    def deliver(self, message: Message) -> bool:
        """For the scheduler: file a message, and say whether the site was waiting for it."""
        self._mail.setdefault(message.topic, {}).setdefault(message.sender, deque()).append(message)
        wakes = self.awaited in ((message.sender, message.topic), (None, message.topic))
        if wakes:
            self.awaited = None
        return wakes

    def enter(self, phase: str) -> None:
        """Begin a phase, named to follow "while". It shows in timings, progress, the ledger and faults."""
        self._scheduler.charge(self.phase)
        self.phase, self.done_share = phase, None
        if self.on_enter:
            self.on_enter(phase)

    def progress(self, done: int, total: int) -> None:
        """Say how far the phase has got. This is also where a long phase notices that the job must end."""
        self.done_share = done / max(total, 1)
        self._scheduler.attend()

    def warn(self, text: str) -> None:
        """Warn about this site. Its own rank prints the text, which is never sent."""
        self._scheduler.on_warning(f"{site_label(self.index, self.name)}: {text}")

    def announce(self, text: str) -> None:
        """Warn of something that every site knows. Where one user reads all sites, site 0 alone prints."""
        if self.index == 0 or self.own_users:
            self._scheduler.on_warning(text)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute once for all the sites of a rank. Only for results of values that all sites hold."""
        memo = self._scheduler.memo
        if key not in memo:
            memo[key] = compute()
        return memo[key]

    def once(self, compute: Callable[[], T]) -> T:
        """Like `shared`, for a step that every site takes at the same point of its program.

        It needs no key, and the result is released when the rank's last site has taken it.
        """
        return self._scheduler.once(self.index, compute)
