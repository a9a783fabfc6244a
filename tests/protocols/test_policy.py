import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.protocols.policy import Policy


@pytest.mark.parametrize(
    ("policy", "count", "reason"),
    [
        (Policy("chunks", "hypercube"), 8, "cannot run on the hypercube"),
        (Policy("chunks", ((0, 1), (1, 2), (2, 3))), 4, "cannot keep to an edge list"),
        (Policy("chunks"), 2, "is complete"),
        (Policy("chunks", "cycle"), 3, "is complete"),
        (Policy("chunks", "random-regular"), 5, "is complete"),
        (Policy(graph=((0, 1), (2, 3))), 4, "disconnected: no path leads from site 0 to sites 2, 3$"),
        (Policy(graph=((0, 1),)), 3, "to site 2$"),
        (Policy(graph=()), 20, "7, 8 and 11 more"),
        (Policy(graph=((0, 1), (1, 3))), 3, "the sites are 0 to 2"),
        (Policy(graph=((0, 1), (1, -1))), 3, "the sites are 0 to 2"),
        (Policy(graph="torus"), 3, "graph must be one of"),
        (Policy("mask"), 3, "privacy must be one of"),
        (Policy(step="fast"), 3, "step must be one of"),
        (Policy(breach=0), 3, "between 0 and 1"),
        (Policy(breach=float("nan")), 3, "between 0 and 1"),
        (Policy(min_rows=0), 3, "at least 1"),
        (Policy(seed=-1), 3, "must not be negative"),
    ],
)
def test_impossible_settings_are_refused(policy, count, reason):
    with pytest.raises(InputError, match=reason):
        policy.check(count)


def test_each_privacy_mode_has_its_default_graph():
    defaults = [Policy(privacy).graph_in_use for privacy in ("masks", "none", "chunks")]
    assert defaults == ["hypercube", "hypercube", "inverse-chord"]
