"""What one site sends another, and its form on the wire: a JSON head and plain number arrays, no pickles."""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: What a message can hold, from the least to the most revealing.
KINDS = ("masked", "public", "rate", "chunk", "unmasked", "module", "rows")

#: Arrays up to this size in all travel inside the frame. Larger ones follow it, uncopied.
INLINE_BYTES = 1 << 15

Bytes = NDArray[np.uint8]


class Message(NamedTuple):
    sender: int
    to: int
    topic: str
    kind: str
    arrays: tuple[NDArray[Any], ...]
    header: Any


def encode(message: Message) -> tuple[bytes, list[Bytes]]:
    """The frame, and the buffers that must follow it."""
    layout = [(array.dtype.str, array.shape) for array in message.arrays]
    head = json.dumps([*message[:4], layout, message.header]).encode()
    buffers = [_bytes_of(array) for array in message.arrays]
    if sum(buffer.size for buffer in buffers) > INLINE_BYTES:
        return head + b"\n", buffers
    return b"".join([head, b"\n", *(buffer.data for buffer in buffers)]), []


def decode(frame: bytearray) -> tuple[Message, list[Bytes]]:
    """The message, and the buffers that must be filled before it is complete."""
    start = frame.index(b"\n") + 1
    sender, to, topic, kind, layout, header = json.loads(frame[:start])
    arrays = tuple(np.empty(shape, _number_type(dtype)) for dtype, shape in layout)
    buffers = [_bytes_of(array) for array in arrays]
    if sum(buffer.size for buffer in buffers) <= INLINE_BYTES:
        for buffer in buffers:
            buffer[:] = np.frombuffer(frame, np.uint8, buffer.size, start)
            start += buffer.size
        buffers = []
    return Message(sender, to, topic, kind, tuple(map(frozen, arrays)), header), buffers


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only, contiguous view, so that sites in one process can share it as if it were a copy."""
    _number_type(array.dtype)
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return view


def _number_type(dtype: Any) -> np.dtype[Any]:
    checked: np.dtype[Any] = np.dtype(dtype)
    if checked.kind not in "biuf":
        raise TypeError(f"messages carry arrays of numbers, not of {checked}")
    return checked


def _bytes_of(array: NDArray[Any]) -> Bytes:
    return array.reshape(math.prod(array.shape)).view(np.uint8)
