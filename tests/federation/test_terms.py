import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.terms import Terms


def given(**terms):
    return terms


@pytest.mark.parametrize(
    ("terms", "count", "reason"),
    [
        (given(privacy="chunks", graph="hypercube"), 8, "cannot run on the hypercube"),
        (given(privacy="chunks", graph=((0, 1), (1, 2), (2, 3))), 4, "cannot keep to an edge list"),
        (given(privacy="chunks"), 2, "is complete"),
        (given(privacy="chunks", graph="cycle"), 3, "is complete"),
        (given(privacy="chunks", graph="random-regular"), 5, "is complete"),
        (given(graph=((0, 1), (2, 3))), 4, "disconnected: no path leads from site 0 to sites 2, 3$"),
        (given(graph=((0, 1),)), 3, "to site 2$"),
        (given(graph=()), 20, "7, 8 and 11 more"),
        (given(graph=((0, 1), (1, 3))), 3, "the sites are 0 to 2"),
        (given(graph=((0, 1), (1, -1))), 3, "the sites are 0 to 2"),
        (given(graph="torus"), 3, "graph must be one of"),
        (given(privacy="mask"), 3, "privacy must be one of"),
        (given(step="fast"), 3, "step must be one of"),
        (given(breach=0), 3, "above zero and below 1"),
        (given(breach=float("nan")), 3, "above zero and below 1"),
        (given(min_rows=0), 3, "from 1 up"),
        (given(seed=-1), 3, "from 0 up"),
    ],
)
def test_impossible_settings_are_refused(terms, count, reason):
    with pytest.raises(InputError, match=reason):
        Terms(**terms).check(count)


def test_each_privacy_mode_has_its_default_graph():
    defaults = [Terms(privacy=privacy).graph_in_use for privacy in ("masks", "none", "chunks")]
    assert defaults == ["hypercube", "hypercube", "inverse-chord"]
