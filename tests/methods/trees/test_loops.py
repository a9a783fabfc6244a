import functools
from types import SimpleNamespace

import numpy as np
import pytest

from ppdm_mpi.methods.trees import loops
from ppdm_mpi.methods.trees.loops import NumPyLoops, trial

pytestmark = pytest.mark.skipif(not loops.compiled, reason="the trees' loops were not compiled")


@pytest.mark.parametrize(
    ("rows", "terms"), [(0, 3), (1, 2), (17, 3), (1100, 2), (70, 7), (200, 9), (600, 13), (90, 21)]
)
def test_the_twins_give_the_same_bits(rows, terms):
    for found, expected in zip(
        trial(loops.compiled, rows, terms), trial(NumPyLoops, rows, terms), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("depth", "outputs"), [(0, 1), (1, 3), (5, 4), (8, 1), (8, 6), (9, 1)])
def test_whole_blocks_of_rows_reach_the_same_leaves(depth, outputs):
    rng, nodes = np.random.default_rng(depth), 600
    codes = rng.choice(np.array([0, 1, 100, 200, 254, 255], np.uint8), (1100, 3))
    cuts = rng.choice([0, 1, 99, 100, 254, loops.TOP], nodes)
    below = np.where(cuts == loops.TOP, np.arange(nodes), rng.integers(nodes - 1, size=nodes))
    links = np.column_stack([rng.integers(3, size=nodes), cuts, below]).astype(np.int32)
    given = codes, np.arange(40, dtype=np.int32), links, rng.normal(size=(nodes, outputs))
    found, expected = np.ones((2, len(codes), outputs))
    loops.compiled.add_leaves(*given, found, depth)
    NumPyLoops.add_leaves(*given, expected, depth)
    np.testing.assert_array_equal(found, expected)


def arguments():
    """Valid ones for each loop."""
    given = {}

    def note(name, *arrays):
        given[name] = [np.copy(each) if np.ndim(each) else each for each in arrays]
        return getattr(NumPyLoops, name)(*arrays)

    names = ("gather", "descend", "sum_leaves", "add_leaves")
    trial(SimpleNamespace(**{name: functools.partial(note, name) for name in names}), 20, 3)
    return given


@pytest.mark.parametrize(
    ("name", "array", "place", "index"),
    [
        *[("descend", *where, 2**31 - 1) for where in [(2, (0, 2)), (2, (0, 3)), (4, 0)]],
        *[
            (*where, index)
            for where in [
                ("gather", 2, 0),
                ("gather", 3, 0),
                ("descend", 2, (0, 0)),
                ("sum_leaves", 1, 0),
                *[("sum_leaves", 2, (0, part)) for part in range(3)],
                ("add_leaves", 1, 0),
                *[("add_leaves", 2, (0, part)) for part in range(3)],
            ]
            for index in (-1, 2**31 - 1)
        ],
    ],
)
def test_an_index_out_of_range_is_refused(name, array, place, index):
    given = arguments()[name]
    given[array][place] = index
    with pytest.raises(ValueError, match="do not fit"):
        getattr(loops.compiled, name)(*given)


def test_wrong_types_and_missing_axes_are_refused():
    for name, given in arguments().items():
        for k in (k for k, each in enumerate(given) if np.ndim(each)):
            for wrong in (given[k].astype(np.float32), given[k][None]):
                with pytest.raises(ValueError, match="do not fit"):
                    getattr(loops.compiled, name)(*given[:k], wrong, *given[k + 1 :])


def test_wrong_loops_give_way_to_numpy_with_a_word(monkeypatch, capsys):
    monkeypatch.setenv("PPDM_FUSED", "1")
    assert loops.loops() is loops.compiled
    monkeypatch.setattr(loops, "_is_right", functools.cache(loops._is_right.__wrapped__))
    monkeypatch.setattr(loops.compiled, "add_leaves", lambda *arrays: None)
    assert [loops.loops(), loops.loops()] == [NumPyLoops] * 2
    assert capsys.readouterr().err.count("miscompiled") == 1
