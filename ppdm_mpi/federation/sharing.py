"""Giving every user the whole result, where each site has a user of its own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ppdm_mpi.federation.releases import ALL_SITES, Release
from ppdm_mpi.federation.session import Federation

_SHARED = "Every site gets the result, so site 0 passed on to all the figures for each site that it holds."


async def for_every_user(fed: Federation, release: Release, gathered: Any) -> Any:
    """A part of the result that site 0 has gathered under `release`, at every site that writes the result."""
    if not fed.site.own_users:
        return gathered
    return await fed.broadcast(replace(release, sentence=_SHARED, audience=ALL_SITES), gathered)
