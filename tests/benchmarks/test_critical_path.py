import itertools

import numpy as np
import pytest

from benchmarks import critical_path
from benchmarks.critical_path import Event, Network, quickest, record, replay
from tests.helpers import declare


@pytest.fixture
def work(monkeypatch):
    """A function that spends so many seconds of a made-up processor time."""
    now = [0.0]
    monkeypatch.setattr(critical_path.time, "thread_time", lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    return spend


def test_the_critical_path_equals_one_worked_by_hand():
    trace = [
        [Event(1, "send", "a", 1, "x", 20), Event(0, "send", "a", 2, "x", 30), Event(1, "pause", "b")],
        [Event(9, "receive", "a", 0, "x"), Event(1, "pause", "b")],
        [Event(2, "receive", "a", 0, "x"), Event(4, "pause", "b")],
    ]
    # The second message waits for the link until 1.25 + 2, and arrives 3 + 0.5 later.
    found = replay(trace, Network(latency=0.5, bytes_per_second=10, overhead=0.25))
    assert found == {"seconds": 11, "path": {"network": 6, "b": 4, "a": 1}}
    assert replay(trace, Network(0, np.inf, 0)) == {"seconds": 10, "path": {"a": 9, "b": 1}}
    with pytest.raises(ValueError, match="never sent"):
        replay([[], *trace[1:]], Network())


def test_each_site_is_charged_its_own_work_and_every_common_step(work):
    async def program(fed):
        work(1 + fed.site.index)
        await fed.sum(declare(), np.ones(3), bound=1)
        fed.site.once(lambda: work(10))

    trace = record(4, program)
    assert [sum(event.seconds for event in events) for events in trace] == [11, 12, 13, 14]
    assert replay(trace, Network(0, np.inf, 0))["seconds"] == 14
    # The keys go up and down a tree of depth 2, and the sum takes one round.
    assert replay(trace, Network(100, np.inf, 0))["seconds"] == 514


def test_a_site_does_not_wait_for_a_message_that_only_the_recording_brought_early(work):
    async def program(fed):
        """Sites 2 and 0 each work on a task, from sites 1 and 3. Site 0 also takes site 2's result."""
        site = fed.site
        if site.index in (1, 3):
            site.send((site.index + 1) % 4, "x", "public", header="task")
        for _ in range({0: 2, 2: 1}.get(site.index, 0)):
            work(10 * ((await site.receive(None, "x")).header == "task"))
        if site.index == 2:
            site.send(0, "x", "public", header="result")

    assert replay(record(4, program), Network(0, np.inf, 0))["seconds"] == 10


def test_recordings_are_merged_at_their_quickest():
    traces = [[[Event(a, "pause"), Event(b, "pause")]] for a, b in itertools.permutations([1, 5])]
    assert replay(quickest(traces), Network())["seconds"] == 2
