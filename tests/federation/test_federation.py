import math
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sums.hypercube import LONG
from ppdm_mpi.federation.terms import GRAPHS, Terms
from ppdm_mpi.network.scheduler import simulate
from tests.helpers import declare, federate

MODES = [{}, {"graph": "cycle"}, {"privacy": "none"}, {"privacy": "chunks", "breach": 0.1}]


def fixed_point_sum(parts, bound=None):
    """The reference, in Python's unbounded integers."""
    if len(parts) == 1:
        return parts[0]
    exponent = max(math.frexp(np.abs(parts).max() if bound is None else bound)[1], -960)
    scale = Fraction(2) ** (63 - len(parts).bit_length() - exponent)
    return np.array([float(sum(round(Fraction(x) * scale) for x in column) / scale) for column in parts.T])


def sums(parts, bound=None, **terms):
    return federate(len(parts), lambda fed: fed.sum(declare("parts"), parts[fed.site.index], bound), **terms)


def assert_all_are(results, expected):
    assert {result.tobytes() for result in results} == {expected.tobytes()}


def binary_tree(count):
    return tuple((site, (site - 1) // 2) for site in range(1, count))


@pytest.mark.parametrize("graph", [*GRAPHS, "edge list"])
@pytest.mark.slow
def test_masked_sums_are_the_fixed_point_sum_at_every_site(graph):
    for count in [*range(1, 19), 32, 33, 129]:
        parts = np.random.default_rng(count).uniform(-1, 1, (count, 12))
        parts[:, :2] = 1, -1
        chosen = binary_tree(count) if graph == "edge list" else graph
        assert_all_are(sums(parts, 1.0, graph=chosen), fixed_point_sum(parts, 1.0))


@given(st.integers(1, 12), st.sampled_from(GRAPHS), st.sampled_from(["masks", "none"]), st.data())
def test_any_values_in_any_order_of_steps(count, graph, privacy, data):
    row = st.lists(st.floats(-1e300, 1e300), min_size=3, max_size=3)
    parts = np.array(data.draw(st.lists(row, min_size=count, max_size=count)))
    terms = Terms(privacy=privacy, graph=graph)
    results = simulate(
        count, lambda site: Federation(site, terms).sum(declare("x"), parts[site.index]), shuffle=count
    )
    assert_all_are(results, fixed_point_sum(parts))


@pytest.mark.parametrize("graph", GRAPHS[1:])
@pytest.mark.parametrize("count", [2, 4, 7, 16])
def test_the_plain_step_is_exact_too(graph, count):
    parts = np.random.default_rng(0).uniform(-1, 1, (count, 50))
    assert_all_are(sums(parts, 1.0, graph=graph, step="plain"), fixed_point_sum(parts, 1.0))


@pytest.mark.parametrize("graph", GRAPHS[1:])
def test_chunks_give_the_same_bits_as_masks(graph):
    parts = np.random.default_rng(0).normal(size=(9, 20))
    assert_all_are(sums(parts, privacy="chunks", graph=graph, breach=1e-2), fixed_point_sum(parts))


@pytest.mark.parametrize(("count", "graph"), [(2, None), (3, None), (8, None), (19, None), (4, "cycle")])
def test_long_and_short_sums_in_turn(count, graph):
    sizes = [3, 2 * LONG + 1, 1000, 1000, 1000, LONG, 1025, 1]

    async def program(fed):
        return [await fed.sum(declare("ramp"), np.arange(size) * (fed.site.index + 1.0)) for size in sizes]

    for result in federate(count, program, graph=graph):
        for size, total in zip(sizes, result, strict=True):
            assert np.array_equal(total, np.arange(size) * count * (count + 1) / 2)


def test_the_scale_follows_the_largest_site_over_the_whole_range():
    powers = [-1070, -961, -960, -959, -500, -65, -64, -33, -32, -1, 0, 46, 47, 48, 63, 64, 65, 700, 1021]
    cases = [np.array([[0.0], [-(2.0**power) * 4 / 3], [2.0**power / 1e3]]) for power in powers]
    cases.append(np.zeros((3, 1)))

    async def program(fed):
        return [await fed.sum(declare("x"), parts[fed.site.index]) for parts in cases]

    for parts, total in zip(cases, federate(3, program)[0], strict=True):
        assert total == fixed_point_sum(parts)


def test_a_bound_for_each_column_keeps_small_columns_accurate():
    sizes = np.array([1e-30, 1, 1e30])
    parts = np.random.default_rng(0).uniform(0.5, 1, (5, 7000, 3)) * sizes
    np.testing.assert_allclose(sums(parts, sizes)[0], parts.sum(axis=0), rtol=1e-15)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("method", ["sum", "sum_counts", "sum_exact"])
def test_shapes_are_kept_and_inputs_left_alone(method, count):
    grid = np.arange(12).reshape(3, 4)
    for values in (grid.T, grid[:, ::2], grid[:0], np.array(7), grid.astype(np.uint8), grid > 5):
        before = values.copy()
        for total in federate(count, lambda fed, values=values: getattr(fed, method)(declare("x"), values)):
            assert total.shape == values.shape and np.array_equal(total, count * before)
            assert total.flags.writeable and not np.shares_memory(total, values)
        assert values.flags.writeable and np.array_equal(values, before)


@pytest.mark.parametrize("terms", MODES)
def test_counts_of_a_million_from_32_sites(terms):
    results = federate(
        32, lambda fed: fed.sum_counts(declare("rows"), [10**6, 2**56 + 1, -fed.site.index]), **terms
    )
    assert_all_are(results, np.array([32 * 10**6, 2**61 + 32, -496]))


@pytest.mark.parametrize("terms", MODES)
def test_exact_sums_are_correctly_rounded(terms):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(5, 8)) * 10.0 ** rng.integers(-300, 300, (5, 8))
    parts[:, 0] = 1e300, 1e-300, -1e300, 0.0, 1e-310
    results = federate(5, lambda fed: fed.sum_exact(declare("x"), parts[fed.site.index]), **terms)
    assert_all_are(results, np.array([math.fsum(column) for column in parts.T]))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("sum", ([0, np.nan],), "NaN or infinity"),
        ("sum", ([0, -np.inf], 1.0), "NaN or infinity"),
        ("sum_exact", ([0, np.inf],), "NaN or infinity"),
        ("sum", ([0, -1.0000001], 1.0), "exceeds the bound"),
        ("sum", ([2, 2], [3, 1]), "exceeds the bound"),
        ("sum_counts", ([0, 2**62],), "might not fit"),
        ("sum_counts", ([0, -(2**63)],), "might not fit"),
    ],
)
def test_bad_values_are_refused_at_their_site(method, arguments, cause, count):
    def program(fed):
        values = arguments[0] if fed.site.index == count - 1 else [0, 0]
        return getattr(fed, method)(declare("doses"), values, *arguments[1:])

    with pytest.raises(InputError, match=f"site {count - 1}: cannot sum doses: .*{cause}"):
        federate(count, program)


@pytest.mark.parametrize("method", ["sum", "sum_exact"])
def test_a_total_beyond_float64_is_refused(method):
    with pytest.raises(FederationError, match="too large"):
        federate(3, lambda fed: getattr(fed, method)(declare("x"), [sys.float_info.max]))


def test_fractions_are_not_counts():
    with pytest.raises(Exception, match="counts must be integers"):
        federate(2, lambda fed: fed.sum_counts(declare("x"), [0.5]))


@pytest.mark.parametrize("graph", ["hypercube", "cycle"])
@pytest.mark.parametrize("sizes", [(4, 1), (4, 4, 1), (1, 4, 4, 4), (LONG, 5, 5, 5)])
def test_sites_that_disagree_on_the_length_are_told_so(sizes, graph):
    with pytest.raises(InputError, match="different lengths"):
        federate(len(sizes), lambda fed: fed.sum(declare("x"), np.ones(sizes[fed.site.index])), graph=graph)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("count", [1, 2, 7, 16])
def test_gather_and_broadcast(graph, count):
    values = [
        np.full((2, site), site) if site % 3 == 1 else [None, {"site": site}][site % 3 // 2]
        for site in range(count)
    ]

    async def program(fed):
        own = fed.site.index
        told = [
            await fed.broadcast(declare("x", "public"), None if own else value)
            for value in (np.eye(2), ["é"], None)
        ]
        return await fed.gather(declare("x", "public"), values[own]), told

    gathered, told = zip(*federate(count, program, graph=graph), strict=True)
    np.testing.assert_equal(gathered, (values, *[None] * (count - 1)))
    np.testing.assert_equal(told, ([np.eye(2), ["é"], None],) * count)


def record(count, terms):
    """The messages and warnings of a run that uses every method."""

    async def program(site):
        fed = Federation(site, terms)
        await fed.sum(declare("values"), np.ones(100))
        await fed.sum_counts(declare("values"), [1])
        await fed.sum_exact(declare("values"), [1.0])
        await fed.broadcast(
            declare("names", "public"), await fed.gather(declare("names", "public"), site.index)
        )

    sent, warned = [], []
    simulate(count, program, on_send=lambda message: sent.append(message[:4]), on_warning=warned.append)
    return sent, warned


def test_every_message_keeps_to_the_edge_list():
    edges = ((3, 0), (3, 1), (1, 4), (4, 2), (2, 1))
    sent, _ = record(5, Terms(graph=edges))
    assert {frozenset(message[:2]) for message in sent} == set(map(frozenset, edges))


@pytest.mark.parametrize(
    ("privacy", "kind"), [("masks", "masked"), ("chunks", "chunk"), ("none", "unmasked")]
)
def test_the_kind_says_how_a_sum_was_protected(privacy, kind):
    sent, warned = record(4, Terms(privacy=privacy, breach=0.9))
    assert {message[3] for message in sent} == {kind, "public"}
    assert not warned


def test_one_site_sends_nothing():
    assert record(1, Terms()) == ([], [])
