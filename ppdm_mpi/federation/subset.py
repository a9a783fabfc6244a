"""A federation of some of the sites."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ppdm_mpi.federation.releases import UNLIMITED
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.network.subset import Member


class Subset(Federation):
    """The `members` among themselves, numbered afresh and with masks of their own. Only they call this.

    Whatever they release passes the same door as in the whole federation. `tag` tells it from other subsets.
    Their result goes to the other sites, so the limits on detail hold even for a single member. If their
    totals can be taken from others of the run, `ceiling` is the fewest rows that this would isolate.
    """

    def __init__(
        self, whole: Federation, members: Sequence[int], tag: Hashable, ceiling: int = UNLIMITED
    ) -> None:
        super().__init__(Member(whole.site, members, tag), whole.terms)
        self.door, self._whole = whole.door, whole
        self.limited, self.ceiling = whole.limited, min(whole.ceiling, ceiling)
        self.sites_apart = whole.sites_apart

    def note_own_risk(self, risk: str) -> None:
        self._whole.note_own_risk(risk)
