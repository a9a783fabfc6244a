"""Cuts a message into pieces that fit an encrypted packet, and puts it together again.

Memory is taken as the bytes arrive, and never on the word of a message's head.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppdm_mpi.network.message import HEAD_BYTES, Head, Malformed, Message, encode, frozen, parse_head

#: A Noise packet has up to 65,535 bytes. The rest is left for numbers, receipts and the tag.
PIECE_BYTES = 65_000


def cut(message: Message, size: int = PIECE_BYTES) -> Iterator[bytes]:
    frame, buffers = encode(message)
    for part in (memoryview(frame), *(buffer.data for buffer in buffers)):
        for start in range(0, len(part), size):
            yield bytes(part[start : start + size])


class Assembler:
    """Takes the pieces that site `sender` has cut for site `to`, in their order."""

    def __init__(self, sender: int, to: int) -> None:
        self._ends = (sender, to)
        self._head_bytes = bytearray()
        self._head: Head | None = None
        self._array_bytes: list[bytearray] = []
        self._filling = 0

    def add(self, piece: bytes) -> Message | None:
        """The message that this piece completes, if it does. Raises `Malformed`."""
        if self._head is None:
            start, end_of_head, piece = piece.partition(b"\n")
            self._head_bytes += start
            if len(self._head_bytes) > HEAD_BYTES:
                raise Malformed(f"its head has over {HEAD_BYTES:,} bytes")
            if not end_of_head:
                return None
            self._head = self._checked_head()
            self._array_bytes, self._filling = [bytearray() for _ in self._head.layouts], 0
        head, rest = self._head, memoryview(piece)
        while self._filling < len(head.layouts):
            held = self._array_bytes[self._filling]
            missing = head.layouts[self._filling].bytes - len(held)
            held += rest[:missing]
            if len(rest) < missing:
                return None
            rest, self._filling = rest[missing:], self._filling + 1
        if rest:
            raise Malformed("it is longer than its head says")
        arrays = tuple(
            frozen(np.frombuffer(held, layout.dtype).reshape(layout.shape))
            for held, layout in zip(self._array_bytes, head.layouts, strict=True)
        )
        self._head, self._head_bytes, self._array_bytes = None, bytearray(), []
        return head.message._replace(arrays=arrays)

    def _checked_head(self) -> Head:
        head = parse_head(self._head_bytes)
        if (head.message.sender, head.message.to) != self._ends:
            raise Malformed("it names another sender or recipient")
        return head
