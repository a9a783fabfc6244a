from collections import defaultdict

import numpy as np
import pytest

from ppdm_mpi.federation import graphs
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.statement import statement
from ppdm_mpi.federation.sums.chunks import breach_bound, chunks_needed, shuffled_neighbours, shuffles
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.scheduler import Scheduler
from tests.helpers import declare


@pytest.mark.parametrize(("count", "chunks"), [(10, 4), (13, 3), (31, 3)])
def test_the_breach_bound_matches_simulation(count, chunks):
    graph, runs = graphs.inverse_chord(count), 600
    breaches = 0
    for seed in range(runs):
        orders = shuffles(count, chunks, seed)
        for site in range(count):
            breaches += bool(set.intersection(*map(set, shuffled_neighbours(graph, orders, site))))
    # It is a union bound, so the truth lies a little below it. The margins allow for sampling.
    assert 0.8 < breaches / (runs * count) / breach_bound(graph, chunks) < 1.1


@pytest.mark.parametrize("count", [4, 10, 100, 1009])
@pytest.mark.parametrize("breach", [0.5, 1e-6, 1e-12])
def test_the_fewest_chunks_that_meet_the_wanted_probability(count, breach):
    graph = graphs.inverse_chord(count)
    chunks = chunks_needed(graph, breach)
    assert breach_bound(graph, chunks) <= breach < breach_bound(graph, chunks - 1)


def test_each_chunk_has_its_own_neighbours_and_the_run_states_its_bound():
    count, breach = 13, 1e-3
    graph = graphs.inverse_chord(count)
    chunks = chunks_needed(graph, breach)

    def run():
        heard = defaultdict(list)

        def listen(message):
            if message.sender == 0 and message.kind == "chunk":
                heard[message.arrays[0].tobytes()].append(message.to)

        scheduler = Scheduler(count, on_send=listen)
        terms = Terms(privacy="chunks", breach=breach)
        totals = scheduler.run(lambda site: Federation(site, terms).sum_counts(declare("x"), np.ones(4, int)))
        assert all((total == count).all() for total in totals.values())
        return heard, [text for text in statement(scheduler.ledger.entries[0]) if "chunks" in text]

    (heard, (sentence,)), (again, _) = run(), run()
    assert 1 < len({frozenset(sites) for sites in heard.values()}) <= chunks
    assert not heard.keys() & again.keys()
    assert f"{chunks} random chunks" in sentence and f"{breach_bound(graph, chunks):.2g}" in sentence
    assert "leaves out" in sentence
