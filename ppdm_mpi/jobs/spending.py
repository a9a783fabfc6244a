"""What the sites' ledgers say they have spent under differential privacy, in figures and in plain words."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ppdm_mpi.federation.accounting import DELTA
from ppdm_mpi.federation.budget import Charge, Spending
from ppdm_mpi.storage.ledgers import SiteLedger, spans


def spent_by(ledger: SiteLedger) -> dict[str, Any]:
    """One site's total over its runs with noise. It is no bound if the site also sent something without."""
    spending = Spending(
        Charge(str(entry.get("account")), entry.get("number", 0), entry["rho"])
        for entry in ledger.releases
        if isinstance(entry.get("rho"), float)
    )
    noiseless = any("rho" not in entry and entry.get("rows") != "none" for entry in ledger.releases)
    return {
        "site": ledger.site,
        "runs": spending.runs,
        "rho": spending.rho(),
        "epsilon": spending.epsilon,
        "delta": DELTA,
        "without_noise": noiseless or bool(ledger.disclosure),
    }


def budget_json(ledgers: Sequence[SiteLedger]) -> dict[str, Any]:
    """The most that any site has spent, which is None if no run had noise, and each site's own total."""
    sites = [spent_by(ledger) for ledger in ledgers]
    most = max((site["epsilon"] for site in sites if site["runs"]), default=None)
    return {"epsilon": most, "delta": None if most is None else DELTA, "budget": sites}


def budget_findings(ledgers: Sequence[SiteLedger]) -> list[str]:
    """A few sentences for each group of sites that have spent the same."""
    groups: dict[tuple[int, float, bool], list[int]] = defaultdict(list)
    for spent in map(spent_by, ledgers):
        if spent["runs"]:
            groups[spent["runs"], spent["epsilon"], spent["without_noise"]].append(spent["site"])
    if not groups:
        return ["No noise was added: this is not differential privacy."]
    return [_finding(sites, *spent) for spent, sites in groups.items()]


def _finding(sites: list[int], runs: int, epsilon: float, without_noise: bool) -> str:
    who = f"site {sites[0]}" if len(sites) == 1 else f"each of sites {spans(sites)}"
    text = (
        f"Privacy budget: {who} has spent ε = {epsilon:.3g} in all (δ = {DELTA:g}), over {runs} "
        f"run{'s' * (runs > 1)} with noise. "
    )
    if without_noise:
        return text + "THAT BOUND DOES NOT COVER THE OTHER RUNS HERE, which sent results without noise."
    if epsilon > 10:
        return text + "A bound so large says next to nothing about any one record."
    return text + (
        f"Whatever was sent would have been at most {math.exp(epsilon):,.1f} times more or less likely "
        "without any one record, apart from a chance of δ."
    )
