"""The broker's protocol without a network or a clock, against a broker that does as it pleases."""

import random
from collections import deque

import numpy as np
import pytest

from ppdm_mpi.errors import InputError, Stopped
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.mqtt.channel import Kind, Packet
from ppdm_mpi.network.mqtt.exchange import PIECES_UNDER_WAY, Exchange
from ppdm_mpi.network.mqtt.status import State, Status
from ppdm_mpi.network.secure.handshake import Identity
from ppdm_mpi.network.secure.pieces import PIECE_BYTES
from ppdm_mpi.network.secure.roster import Roster, SiteKey

KEYS = [SiteKey.generate(name) for name in ("cleveland", "budapest", "zurich")]
ROSTER = Roster(tuple(key.member for key in KEYS))
TIMEOUT, TICK = 20, 0.1


class World:
    """Three sites and a broker. `meddle(to, packet)` gives the (site, packet) pairs to deliver instead."""

    def __init__(self, meddle=lambda to, packet: [(to, packet)], present=(0, 1, 2)):
        self.meddle, self.published, self.seconds = meddle, [], 0.0
        self.processes, self.paused = [], set()
        self.sites = {site: self.start(site) for site in present}

    def start(self, site, key=None, study=""):
        process = Exchange(Identity(ROSTER, site, key or KEYS[site], study), TIMEOUT, self.publish)
        self.processes.append((site, process, deque()))
        return process

    def kill(self, site):
        self.processes = [entry for entry in self.processes if entry[0] != site]
        del self.sites[site]

    def publish(self, to, packet):
        self.published.append((to, packet))
        for target, changed in self.meddle(to, packet):
            for site, _, inbox in self.processes:
                if site == target:
                    inbox.append(changed)

    def run(self, until=lambda: False, seconds=3 * TIMEOUT, idle=False):
        """Whether `until` came true in time. A packet takes one tick."""
        for _ in range(round(seconds / TICK)):
            if until():
                return True
            self.seconds += TICK
            running = [
                (process, inbox, len(inbox)) for i, process, inbox in self.processes if i not in self.paused
            ]
            for process, inbox, due in running:
                for _ in range(due):
                    process.take(inbox.popleft())
                process.tick(TICK, "working", idle)
        return until()

    def begin(self):
        assert self.run(lambda: all(site.begun for site in self.sites.values()))
        return self

    def failures(self):
        assert self.run(lambda: all(site.failure for site in self.sites.values()))
        return [str(site.failure) for site in self.sites.values()]

    def exchange_all(self, sizes, seed=0):
        """Every site sends every other a message of each size, and all must arrive once and in order."""
        rng, sent = np.random.default_rng(seed), {}
        for sender, site in self.sites.items():
            for to in site.peers:
                sent[sender, to] = [rng.integers(256, size=size, dtype=np.uint8) for size in sizes]
                for array in sent[sender, to]:
                    site.send(Message(sender, to, "values", "public", (array,), None))
        assert self.run(lambda: all(len(site.arrived) >= 2 * len(sizes) for site in self.sites.values()))
        self.run(seconds=1)
        for (sender, to), arrays in sent.items():
            got = [
                message.arrays[0].tobytes() for message in self.sites[to].arrived if message.sender == sender
            ]
            assert got == [array.tobytes() for array in arrays]
        assert not any(site.failure for site in self.sites.values())

    def end(self):
        for index, site in self.sites.items():
            site.end(Status(State.DONE, index, "finishing"))
        assert self.run(lambda: all(site.all_done and site.end_is_known for site in self.sites.values()))


def unreliable(seed, recorded=()):
    """Drops, alters, cuts, repeats, replays, misdirects and reflects packets, and invents some."""
    rng, seen = random.Random(seed), list(recorded)

    def meddle(to, packet):
        seen.append((to, packet))
        altered = bytearray(packet)
        altered[rng.randrange(min(len(packet), rng.choice([19, 10**6])))] ^= 1 << rng.randrange(8)
        faults = [
            [],
            [(to, bytes(altered))],
            [(to, packet[: rng.randrange(len(packet))])],
            [(to, packet), (to, packet)],
            [rng.choice(seen), (to, packet)],
            [((to + 1) % 3, packet), ((to + 2) % 3, packet)],
            [(to, packet[:19] + rng.randbytes(len(packet) - 19))],
        ]
        return rng.choice(faults) if rng.random() < 0.3 else [(to, packet)]

    return meddle


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_broker_does_to_some_packets_is_repaired(seed):
    earlier = World().begin()
    earlier.exchange_all([5, 5], seed=99)
    earlier.end()
    world = World(unreliable(seed, earlier.published)).begin()
    world.exchange_all([0, 1, 3 * PIECE_BYTES, *range(40), PIECE_BYTES], seed)
    world.end()


def test_a_recording_of_a_site_cannot_stand_in_for_it():
    earlier = World().begin()
    earlier.exchange_all([5])
    world = World(present=(0, 1))
    for _ in range(3):
        for to, packet in earlier.published:
            world.publish(to, packet)
        world.run(seconds=2)
    assert [(site.begun, site.missing, site.arrived) for site in world.sites.values()] == [
        (False, [2], [])
    ] * 2


def test_a_key_that_is_not_on_the_roster_gets_no_answer_and_does_no_harm():
    world = World(present=(0, 1))
    intruder = world.start(2, SiteKey.generate("zurich"))
    world.run(seconds=5)
    assert not any(Packet.parse(packet).kind != Kind.HELLO for to, packet in world.published if to == 2)
    world.sites[2] = world.start(2)
    world.begin().exchange_all([5])
    assert not intruder.begun and not intruder.arrived


def test_a_site_may_come_late_leave_and_come_back_until_all_are_there():
    world = World(present=(2, 1))
    assert not world.run(lambda: world.sites[2].begun, seconds=2 * TIMEOUT)
    assert world.sites[2].missing == [0]
    world.kill(1)
    assert world.run(lambda: world.sites[2].missing == [0, 1])
    world.sites |= {0: world.start(0), 1: world.start(1)}
    world.begin().exchange_all([5])


def test_a_paused_reader_is_sent_one_window_and_nothing_twice():
    world = World().begin()
    world.paused, world.published = {1}, []
    array = np.zeros(100 * PIECE_BYTES, np.uint8)
    world.sites[0].send(Message(0, 1, "values", "public", (array,), None))
    world.run(seconds=TIMEOUT - 2)

    def pieces():
        return sum(len(packet) > PIECE_BYTES for _, packet in world.published)

    assert pieces() == PIECES_UNDER_WAY // 2 - 1  # the head is a piece too
    world.paused = set()
    assert world.run(lambda: world.sites[1].arrived) and pieces() == 100


def test_a_dead_site_is_named_within_the_time_out_though_its_heartbeats_are_replayed():
    world = World().begin()
    world.run(seconds=2)
    recorded = [(to, packet) for to, packet in world.published if Packet.parse(packet).sender == 1]
    world.kill(1)
    world.meddle, died = lambda to, packet: [(to, packet), *recorded[-6:]], world.seconds
    assert all("site 1 (budapest) has died" in text and "while working" in text for text in world.failures())
    assert TIMEOUT - 2 < world.seconds - died <= TIMEOUT + 2 * TICK


def test_a_site_that_is_started_again_ends_the_run_early_and_joins_the_next():
    world = World().begin()
    world.kill(1)
    again, died = world.start(1), world.seconds
    assert all("site 1 (budapest) has died" in text and "started again" in text for text in world.failures())
    assert world.seconds - died < TIMEOUT / 3 and not (again.begun or again.failure)
    for site in (0, 2):
        world.kill(site)
    world.sites = {0: world.start(0), 1: again, 2: world.start(2)}
    world.begin().exchange_all([5])


def test_a_second_process_with_a_site_s_key_is_refused_and_the_run_goes_on():
    world = World().begin()
    twin = world.start(1)
    assert world.run(lambda: twin.failure) and "--study" in str(twin.failure)
    world.exchange_all([5])


@pytest.mark.parametrize("error", [InputError("the cell 'Jane Doe'"), Stopped()])
def test_a_failure_reaches_all_sites_with_its_status_and_without_its_text(error):
    # Site 2 hears of it only through site 0.
    world = World().begin()
    world.meddle = lambda to, packet: [] if (Packet.parse(packet).sender, to) == (1, 2) else [(to, packet)]
    world.sites[1].fail(error)
    world.failures()
    for site in (world.sites[0], world.sites[2]):
        assert site.failure.status == error.status and "Jane" not in str(site.failure)
        assert isinstance(error, Stopped) or "site 1 (budapest)" in str(site.failure)


def test_a_broker_that_never_passes_a_large_packet_ends_the_run():
    world = World(lambda to, packet: [(to, packet)] * (len(packet) < 10_000)).begin()
    world.sites[0].send(Message(0, 2, "values", "public", (np.zeros(5000),), None))
    assert all("messages for site 2 (zurich) keep being lost" in text for text in world.failures())


def test_sites_that_all_wait_end_the_run_but_not_while_one_works():
    world = World().begin()
    assert not world.run(lambda: world.sites[0].failure, seconds=2 * TIMEOUT)
    assert world.run(lambda: world.sites[0].failure, idle=True)
    assert all("every site is waiting" in text for text in world.failures())


def test_a_site_cannot_write_in_another_s_name():
    world = World().begin()
    world.sites[1].send(Message(2, 0, "values", "public", (), None))
    assert "site 1 (budapest) sent a malformed message" in world.failures()[0]
    assert not world.sites[0].arrived


def test_two_studies_on_one_roster_never_mix_in_whatever_order_they_start():
    world = World(present=())
    first = [world.start(site, study=study) for site, study in enumerate(["heart", "lung", "heart"])]
    assert not world.run(lambda: any(site.begun or site.failure for site in first), seconds=5)
    assert first[0].missing == [1] and first[0].peers[1].channel.other_study == "lung"
    second = [world.start(site, study=study) for site, study in enumerate(["lung", "heart", "lung"])]
    for sites in ([first[0], second[1], first[2]], [second[0], first[1], second[2]]):
        world.sites = dict(enumerate(sites))
        world.begin().exchange_all([5], seed=sites[0] is first[0])


def test_a_site_that_falls_silent_is_missed_long_before_the_time_out():
    world = World().begin()
    assert not world.run(lambda: world.sites[0].missing, seconds=5)
    world.paused = {1}
    assert world.run(lambda: world.sites[0].missing == [1], seconds=5)
    world.paused = set()
    assert world.run(lambda: not world.sites[0].missing, seconds=2)


@pytest.mark.parametrize("kept", ["all", "the oldest", "none"])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_site_that_wakes_after_the_others_gave_up_says_that_it_is_too_late(kept, restarted):
    world = World().begin()
    world.paused, late, inbox = {1}, world.sites[1], world.processes[1][2]
    assert world.run(lambda: world.sites[0].failure and world.sites[2].failure)
    for site in (0, 2):
        world.kill(site)
        if restarted:
            world.start(site)
    while len(inbox) > {"all": len(inbox), "the oldest": 6, "none": 0}[kept]:
        inbox.pop()
    world.paused = set()
    late.note_absence(TIMEOUT + 1)
    assert world.run(lambda: late.failure, seconds=TIMEOUT / 3)
    assert "this site, site 1 (budapest)" in str(late.failure) and "too late" in str(late.failure)


def test_an_absence_that_the_others_waited_out_is_forgotten():
    world = World().begin()
    world.sites[0].note_absence(TIMEOUT + 1)
    assert not world.run(lambda: world.sites[0].failure, seconds=TIMEOUT / 2)
    world.kill(1)
    assert all("site 1 (budapest) has died" in text for text in world.failures())
