import numpy as np
import pytest

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.network.scheduler import simulate


def test_a_deadlock_says_who_waits_for_whom():
    async def program(site):
        await site.receive(1 - site.index, "reply")

    with pytest.raises(PpdmError, match=r"site 0 waits for site 1 \(reply\); site 1 waits for site 0"):
        simulate(2, program)


@pytest.mark.parametrize("shuffle", range(5))
def test_a_named_sender_s_messages_keep_their_order_in_any_schedule(shuffle):
    async def program(site):
        heard = []
        for turn in range(4):
            for topic in ("odd", "even"):
                site.send((site.index + 1) % site.count, topic, "public", header=[site.index, turn, topic])
            heard.append((await site.receive((site.index - 1) % site.count, "even")).header)
        return heard

    expected = [[[(site - 1) % 5, turn, "even"] for turn in range(4)] for site in range(5)]
    assert simulate(5, program, shuffle=shuffle) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, "x", "public", np.array([object()])), "arrays of numbers"),
        ((0, "x", "secret"), "cannot send"),
        ((1, "x", "public"), "cannot send"),
    ],
)
def test_only_numbers_of_a_known_kind_go_to_a_known_site(arguments, cause):
    async def program(site):
        site.send(*arguments)

    with pytest.raises(PpdmError, match=f"site 0: .*{cause}"):
        simulate(1, program)


def test_a_sent_array_cannot_be_changed_by_either_side():
    async def program(site):
        array = np.zeros(2)
        site.send(0, "x", "public", array)
        return array, (await site.receive(0, "x")).arrays[0]

    assert not any(array.flags.writeable for array in simulate(1, program)[0])
