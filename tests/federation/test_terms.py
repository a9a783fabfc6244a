import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.terms import Terms


@pytest.mark.parametrize(
    ("terms", "count", "reason"),
    [
        (Terms("chunks", "hypercube"), 8, "cannot run on the hypercube"),
        (Terms("chunks", ((0, 1), (1, 2), (2, 3))), 4, "cannot keep to an edge list"),
        (Terms("chunks"), 2, "is complete"),
        (Terms("chunks", "cycle"), 3, "is complete"),
        (Terms("chunks", "random-regular"), 5, "is complete"),
        (Terms(graph=((0, 1), (2, 3))), 4, "disconnected: no path leads from site 0 to sites 2, 3$"),
        (Terms(graph=((0, 1),)), 3, "to site 2$"),
        (Terms(graph=()), 20, "7, 8 and 11 more"),
        (Terms(graph=((0, 1), (1, 3))), 3, "the sites are 0 to 2"),
        (Terms(graph=((0, 1), (1, -1))), 3, "the sites are 0 to 2"),
        (Terms(graph="torus"), 3, "graph must be one of"),
        (Terms("mask"), 3, "privacy must be one of"),
        (Terms(step="fast"), 3, "step must be one of"),
        (Terms(breach=0), 3, "between 0 and 1"),
        (Terms(breach=float("nan")), 3, "between 0 and 1"),
        (Terms(min_rows=0), 3, "at least 1"),
        (Terms(seed=-1), 3, "must not be negative"),
    ],
)
def test_impossible_settings_are_refused(terms, count, reason):
    with pytest.raises(InputError, match=reason):
        terms.check(count)


def test_each_privacy_mode_has_its_default_graph():
    defaults = [Terms(privacy).graph_in_use for privacy in ("masks", "none", "chunks")]
    assert defaults == ["hypercube", "hypercube", "inverse-chord"]
