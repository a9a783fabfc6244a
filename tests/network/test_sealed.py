"""With a roster, MPI's messages are encrypted too, and no site relays another's."""

import queue
import sys
from contextlib import suppress

import numpy as np
import pytest

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.run import run_sites
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import Message, encode
from ppdm_mpi.network.secure.handshake import Identity
from ppdm_mpi.network.secure.roster import Roster, SiteKey
from ppdm_mpi.network.secure.sealed import SealedTransport
from tests.brokers import Study, in_threads
from tests.helpers import declare
from tests.interruptions import difference, write_sites

KEYS = [SiteKey.generate(name) for name in ("cleveland", "budapest")]
ROSTER = Roster(tuple(key.member for key in KEYS))
PPDM = (sys.executable, "-m", "ppdm_mpi")


class Wire:
    """One of two ranks of a transport whose messages the test can reach."""

    size = 2

    def __init__(self, rank, inboxes):
        self.rank, self.inboxes = rank, inboxes

    def send(self, rank, message):
        self.inboxes[rank].put(message)

    def receive(self, wait):
        with suppress(queue.Empty):
            return [self.inboxes[self.rank].get(wait, 0.1)]
        return []


def joined(second_key=KEYS[1]):
    inboxes = [queue.SimpleQueue(), queue.SimpleQueue()]

    def join(rank):
        own = Identity(ROSTER, rank, [KEYS[0], second_key][rank])
        transport = SealedTransport(Wire(rank, inboxes), ROSTER, {rank: own}, Ledger())
        transport.shake_hands()
        return transport

    return *in_threads(join, 2), inboxes[1]


def altered(envelope):
    return envelope._replace(arrays=(envelope.arrays[0] ^ np.uint8(1),))


@pytest.mark.parametrize(
    "meddle",
    [lambda a, b: [a, altered(b)], lambda a, b: [a, a], lambda a, b: [b], lambda a, b: [b, a]],
    ids=["altered", "repeated", "missing", "swapped"],
)
def test_the_wire_reads_nothing_and_any_change_ends_the_run(meddle):
    first, second, inbox = joined()
    for _ in range(3):
        first.send(1, Message(0, 1, "columns", "public", (), "cholesterol"))
    envelopes = [inbox.get() for _ in range(3)]
    assert not any(word in encode(each)[0] for each in envelopes for word in (b"cholesterol", b"columns"))
    for envelope in (envelopes[0], *meddle(*envelopes[1:])):
        inbox.put(envelope)
    assert second.receive(False)[0].header == "cholesterol"
    with pytest.raises(PpdmError, match=r"from site 0 \(cleveland\) was altered, repeated or lost"):
        second.receive(False)
        second.receive(False)


def test_another_key_fails_the_handshake():
    error, _, _ = joined(SiteKey.generate("budapest"))
    assert "site 1 (budapest) has another roster, or not the key" in str(error)


@pytest.mark.parametrize("graph", ["hypercube", "cycle"])
def test_gathers_and_mask_keys_go_straight_to_their_recipients(tmp_path, graph):
    study, sent = Study(tmp_path, [f"s{site}" for site in range(7)]), []

    async def program(fed):
        total = await fed.sum_counts(declare("ones"), 1)
        return int(total), await fed.gather(declare("secrets", "public"), fed.site.index)

    options = RunOptions(graph=graph, roster=study.roster, key=tmp_path, on_send=sent.append, alone=True)
    assert run_sites(7, program, options).result == (7, list(range(7)))
    gathered = {(each.sender, each.to): each.header[0] for each in sent if each.topic == "secrets"}
    assert gathered == {(site, 0): [[site, site]] for site in range(1, 7)}
    keys = [each for each in sent if each.topic == "public keys"]
    assert len(keys) == 7 * 6 and len({(each.sender, each.arrays[0].tobytes()) for each in keys}) == 7


@pytest.mark.mpi
@pytest.mark.slow
def test_ranks_with_keys_in_any_order_train_the_same_model(mpiexec, ppdm, tmp_path):
    study, files = Study(tmp_path), write_sites(tmp_path, rows=40, sites=3)
    flags = ["--sigma", 3, "--ridge", 0.01, "--basis-size", 12, "--threads", 1]
    for name in ("plain", "own", "folder"):
        (tmp_path / name).mkdir()
    ppdm("train", *files, *flags, "-o", tmp_path / "plain/m.h5")
    flags += ["--roster", study.roster]
    own = [[*PPDM, "train", files[i], *flags, "--key", study.keys[i], "-o", "own/m.h5"] for i in (2, 0, 1)]
    done = mpiexec(1, *own[0], ":", "-n", 1, *own[1], ":", "-n", 1, *own[2], cwd=tmp_path)
    assert done.stderr.count(study.fingerprint) == 1
    ppdm("train", *files, *flags, "--key", tmp_path, "-o", tmp_path / "folder/m.h5", ranks=2)
    assert difference(tmp_path / "own", tmp_path / "plain") == 0
    assert difference(tmp_path / "folder", tmp_path / "plain") == 0


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.parametrize("bare", [0, 1])
def test_a_rank_without_the_roster_is_refused(mpiexec, tmp_path, bare):
    study, files = Study(tmp_path, ["a", "b"]), write_sites(tmp_path, rows=10, sites=2)
    words = [[*PPDM, "stats", files[site], "--site", site, "--sites", 2] for site in range(2)]
    words[1 - bare] += ["--roster", study.roster, "--key", study.keys[1 - bare]]
    done = mpiexec(1, *words[0], ":", "-n", 1, *words[1], check=False)
    assert done.returncode == 2 and "--roster and --key" in done.stderr
