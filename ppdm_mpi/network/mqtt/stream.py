"""Delivers pieces once and in order, over a broker that may drop, repeat or delay any packet.

Each piece has a number, and stays with its sender until the recipient's receipt covers it. At most `window`
are under way, since a broker drops messages once a reader is about a thousand behind.

No timer decides that a piece is lost. Packets have rising numbers too, and a receipt names the highest that
has arrived. A piece that left in an earlier packet and is still missing will not come, so it is sent again.
A slow link or a paused reader therefore causes no repeats. (QUIC finds losses in the same way.)
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

#: A receipt has one bit for each piece of the window.
WIDEST_WINDOW = 64


class Receipt(NamedTuple):
    #: All pieces below this number have arrived.
    complete: int = 0
    #: Bit k is set if piece `complete` + k has arrived too.
    beyond: int = 0


class Outbox:
    """The pieces for one recipient that have no receipt yet."""

    def __init__(self, window: int) -> None:
        self._window = min(window, WIDEST_WINDOW)
        self._queue: deque[Iterator[bytes]] = deque()
        #: By piece number: the piece, and the number of the packet in which it last left.
        self._under_way: dict[int, tuple[bytes, int]] = {}
        self._lost: deque[int] = deque()
        self._next_number = 0

    @property
    def awaits_receipt(self) -> bool:
        return bool(self._under_way)

    def add(self, pieces: Iterator[bytes]) -> None:
        self._queue.append(pieces)

    def take(self, packet_number: int) -> tuple[int, bytes] | None:
        """The number and the piece to send in this packet: a lost one first. None if none may leave now."""
        if self._lost:
            number = self._lost.popleft()
            piece = self._under_way[number][0]
        else:
            number = self._next_number
            oldest = next(iter(self._under_way), number)
            if number >= oldest + self._window or (piece := self._next_piece()) == b"":
                return None
            self._next_number += 1
        self._under_way[number] = (piece, packet_number)
        return number, piece

    def settle(self, receipt: Receipt, highest_packet: int) -> bool:
        """Forget the pieces that have arrived, and mark the lost ones. Returns whether any more arrived."""
        before = len(self._under_way)
        self._under_way = {
            number: entry
            for number, entry in self._under_way.items()
            if number >= receipt.complete and not receipt.beyond >> (number - receipt.complete) & 1
        }
        self._lost = deque(number for number, entry in self._under_way.items() if entry[1] <= highest_packet)
        return len(self._under_way) < before

    def _next_piece(self) -> bytes:
        while self._queue:
            if piece := next(self._queue[0], b""):
                return piece
            self._queue.popleft()
        return b""


class Inbox:
    """Puts one sender's pieces back in order."""

    def __init__(self) -> None:
        self._complete = 0
        self._early: dict[int, bytes] = {}

    @property
    def receipt(self) -> Receipt:
        return Receipt(self._complete, sum(1 << (number - self._complete) for number in self._early))

    def add(self, number: int, piece: bytes) -> list[bytes]:
        """The pieces that are now next in order. A repeated one, or one beyond any window, is dropped."""
        if self._complete <= number < self._complete + WIDEST_WINDOW:
            self._early[number] = piece
        in_order = []
        while self._complete in self._early:
            in_order.append(self._early.pop(self._complete))
            self._complete += 1
        return in_order
