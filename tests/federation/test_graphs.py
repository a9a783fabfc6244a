import numpy as np
import pytest

from ppdm_mpi.federation import graphs
from ppdm_mpi.federation.sums.schedule import Schedule

BUILDERS = [graphs.cycle, graphs.inverse_chord, lambda count: graphs.random_regular(count, seed=count)]


def laplacian(graph):
    adjacency = np.array([[b in row for b in range(graph.count)] for row in graph.neighbours], float)
    return np.diag(adjacency.sum(axis=1)) - adjacency


@pytest.mark.parametrize("build", BUILDERS)
def test_graphs_are_simple_symmetric_and_connected(build):
    for count in range(1, 70):
        graph = build(count)
        assert len(graph.parents()) == graph.count == count
        for site, others in enumerate(graph.neighbours):
            assert site not in others
            assert all(site in graph.neighbours[other] for other in others)


def test_chords_join_inverses_modulo_the_next_prime():
    assert graphs.inverse_chord(7).neighbours == (
        (1, 6),
        (0, 2),
        (1, 3, 4),
        (2, 4, 5),
        (2, 3, 5),
        (3, 4, 6),
        (0, 5),
    )
    assert 9 in graphs.inverse_chord(12).neighbours[3]  # 3·9 = 1 modulo 13
    assert graphs.inverse_chord(24).mean_degree > 2.5


def test_random_regular_has_degree_four_and_follows_its_seed():
    assert {len(others) for others in graphs.random_regular(50, 1).neighbours} == {4}
    assert graphs.random_regular(50, 1) == graphs.random_regular(50, 1) != graphs.random_regular(50, 2)


def test_the_cycle_has_its_known_spectrum():
    assert graphs.cycle(10).spectrum() == pytest.approx((2 - 2 * np.cos(2 * np.pi / 10), 4))


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("count", [2, 3, 8, 13, 30])
@pytest.mark.parametrize("build", BUILDERS)
def test_the_planned_rounds_are_just_enough(build, count, accelerated):
    graph = build(count)
    schedule = Schedule(*graph.spectrum(), accelerated)
    mixing = np.eye(count) - schedule.step * laplacian(graph)
    before = state = np.eye(count)
    for weight in schedule.weights(schedule.rounds(1e-6)):
        before, state = state, before + weight * (mixing @ state - before)
    assert np.linalg.norm(state - 1 / count, 2) <= 1e-6 < np.linalg.norm(before - 1 / count, 2)


def test_rounds_grow_quadratically_on_the_cycle_and_slowly_with_chords():
    def rounds(graph):
        return Schedule(*graph.spectrum(), accelerated=False).rounds(1e-6)

    assert rounds(graphs.cycle(404)) / rounds(graphs.cycle(101)) == pytest.approx(16, rel=0.01)
    assert rounds(graphs.inverse_chord(401)) / rounds(graphs.inverse_chord(101)) < 2
