"""A site as a member of a smaller federation, in which the sites are numbered afresh."""

from __future__ import annotations

import types
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.site import Site

T = TypeVar("T")


class Member(Site):
    """To a program it is site `members.index(whole.index)` of `len(members)`.

    Messages, the ledger and warnings keep the numbers of the whole federation. `tag` tells this federation
    from others that the same sites form.
    """

    def __init__(self, whole: Site, members: Sequence[int], tag: Hashable) -> None:
        super().__init__(members.index(whole.index), len(members), whole._scheduler)
        self._whole, self._members, self._tag = whole, members, tag
        self._steps = 0

    @property
    def hosted(self) -> int:
        return sum(member in self._scheduler.sites for member in self._members)

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self._whole.names
        return names and tuple(names[member] for member in self._members)

    @property
    def ledger(self) -> Ledger:
        return cast(Ledger, _LedgerOf(self._whole))

    def send(self, to: int, topic: str, kind: str, *arrays: NDArray[Any], header: Any = None) -> None:
        self._whole.send(self._members[to], topic, kind, *arrays, header=header)

    @types.coroutine
    def receive(self, sender: int | None, topic: str) -> Generator[None, None, Message]:
        message = yield from self._whole.receive(None if sender is None else self._members[sender], topic)
        return message._replace(sender=self._members.index(message.sender), to=self.index)

    def enter(self, phase: str) -> None:
        self._whole.enter(phase)

    def progress(self, done: int, total: int) -> None:
        self._whole.progress(done, total)

    def warn(self, text: str) -> None:
        self._whole.warn(text)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        return self._whole.shared((self._tag, key), compute)

    def once(self, compute: Callable[[], T]) -> T:
        waiting: dict[int, tuple[T, int]] = self.shared("steps", dict)
        self._steps += 1
        result, takers = waiting.pop(self._steps) if self._steps in waiting else (compute(), self.hosted)
        if takers > 1:
            waiting[self._steps] = result, takers - 1
        return result


class _LedgerOf:
    """The part of the ledger that protocols write to, under a member's number in the whole federation."""

    def __init__(self, whole: Site) -> None:
        self._whole = whole

    def release(self, index: int, entry: Mapping[str, Any]) -> None:
        self._whole.ledger.release(self._whole.index, entry)

    def warning(self, index: int, text: str, shared: bool = True) -> None:
        self._whole.ledger.warning(self._whole.index, text, shared=shared)
