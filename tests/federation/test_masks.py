import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

from ppdm_mpi.federation.graphs import Graph
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sums.masks import describe_masks, mask_degree, mask_partners
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.scheduler import simulate
from tests.helpers import declare


def overhear(privacy, size, repeats, count=5):
    """The totals, and all that the last site says of them, when every site's part is the same constant."""
    heard = []

    def listen(message):
        if (
            (message.sender, message.to) == (count - 1, 0)
            and message.topic.startswith("doses")
            and message.kind != "public"
        ):
            heard.append(message.arrays[0].copy())

    async def program(site):
        fed = Federation(site, Terms(privacy=privacy))
        return [await fed.sum(declare("doses"), np.full(size, 0.25)) for _ in range(repeats)]

    return np.array(simulate(count, program, on_send=listen)), np.concatenate(heard)


def looks_uniform(words):
    """No byte of the words is biased, and no word repeats. Uniform words fail about once in 10⁸ times."""
    columns = words.view(np.uint8).reshape(-1, 8).T
    unbiased = all(chisquare(np.bincount(column, minlength=256)).pvalue > 1e-9 for column in columns)
    return unbiased and np.unique(words).size == words.size


@pytest.mark.parametrize(("size", "repeats"), [(40_000, 2), (300, 60)])
def test_masked_messages_look_uniform_and_are_new_in_every_sum_and_run(size, repeats):
    (first, heard), (second, heard_again) = (overhear("masks", size, repeats) for _ in range(2))
    assert looks_uniform(np.concatenate([heard, heard_again]))
    assert (first == 1.25).all() and (second == 1.25).all()


def test_unmasked_messages_do_not_look_uniform():
    assert not looks_uniform(overhear("none", 300, 60)[1])


def test_partners_are_mutual_and_logarithmically_few():
    for count in [*range(2, 40), 257, 1000]:
        partners = [mask_partners(site, count) for site in range(count)]
        assert {len(others) for others in partners} == {mask_degree(count)}
        assert all(site in partners[other] for site in range(count) for other in partners[site])
    assert [mask_degree(count) for count in (2, 17, 18, 256, 257, 1000)] == [1, 16, 16, 16, 18, 20]


def test_the_stated_number_of_colluders_cannot_cut_the_mask_graph():
    count, colluders = 20, 15
    assert f"up to {colluders} of the {count} sites" in describe_masks(count)
    partners = [set(mask_partners(site, count)) for site in range(count)]

    def can_cut(colluders):
        for honest in itertools.combinations(range(count), count - colluders):
            pairs = itertools.combinations(range(len(honest)), 2)
            graph = Graph.from_edges(
                len(honest), [(a, b) for a, b in pairs if honest[b] in partners[honest[a]]]
            )
            if len(graph.parents()) < len(honest):
                return True
        return False

    assert not can_cut(colluders)
    assert can_cut(colluders + 1)
