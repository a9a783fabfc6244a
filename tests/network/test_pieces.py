import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ppdm_mpi.network.message import Malformed, Message, decode, frozen
from ppdm_mpi.network.secure import pieces
from ppdm_mpi.network.secure.pieces import Assembler, cut

ARRAYS = arrays(st.sampled_from(["?", "u1", ">i4", "u8", "f4", "f8"]), array_shapes(min_dims=0, min_side=0))


def head(layouts, *fields):
    return json.dumps([*(fields or (1, 0, "topic", "public")), layouts, None]).encode() + b"\n"


@given(st.lists(ARRAYS, max_size=3), st.text(), st.integers(1, 90), st.booleans())
def test_a_message_survives_being_cut_anywhere(sent, header, size, large):
    sent = [*sent, np.arange(5000.0)] if large else sent
    stream = b"".join(cut(Message(1, 0, "a\ntopic", "rate", tuple(map(frozen, sent)), header)))
    assembler, size = Assembler(1, 0), size + 1000 * large
    for _ in range(2):
        *early, message = [assembler.add(stream[at : at + size]) for at in range(0, len(stream), size)]
        assert not any(early) and message._replace(arrays=()) == (1, 0, "a\ntopic", "rate", (), header)
        for got, array in zip(message.arrays, sent, strict=True):
            np.testing.assert_array_equal(got, array, strict=True)
            assert not got.flags.writeable


MALFORMED = {
    "no JSON": b"\x80\x04cos\nsystem\n",
    "deep JSON": b"[" * 60_000 + b"\n",
    "no list": b"{}\n",
    "unknown kind": head([], 1, 0, "topic", "code"),
    "list as kind": head([], 1, 0, "topic", []),
    "text as site": head([], "../1", 0, "topic", "public"),
    "objects": head([["|O", [1]]]),
    "records": head([["f8,f8", [1]]]),
    "negative length": head([["<f8", [-1]]]),
    "fraction as length": head([["<f8", [1.5]]]),
    "many dimensions": head([["<f8", [1] * 99]]),
    "a terabyte": head([["|u1", [1 << 40]]]),
    "a terabyte in parts": head([["|u1", [1 << 34]]] * 64),
    "empty and immense": head([["<f8", [0, 1 << 62, 1 << 62]]]),
}


@pytest.mark.parametrize("frame", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_head_is_refused_by_both_transports(frame):
    with pytest.raises(Malformed):
        Assembler(1, 0).add(frame)
    with pytest.raises(Malformed):
        decode(bytearray(frame))


def test_surplus_bytes_and_an_endless_head_are_refused(monkeypatch):
    with pytest.raises(Malformed, match="longer than its head says"):
        Assembler(1, 0).add(head([["|u1", [2]]]) + b"abc")
    monkeypatch.setattr(pieces, "HEAD_BYTES", 100)
    with pytest.raises(Malformed, match="head has over 100 bytes"):
        Assembler(1, 0).add(b" " * 101)


def test_a_head_alone_takes_no_memory():
    tracemalloc.start()
    try:
        assert Assembler(1, 0).add(head([["<f8", [1 << 30]]]) + bytes(1000)) is None
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
