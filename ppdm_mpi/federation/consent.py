"""Before any statistic leaves: do all sites run the same task, and does every site's policy allow it?

Site 0 sends its settings to all sites, and each compares its own. Each then sends site 0 its policy's limits,
with what it has spent of `max_epsilon`, and site 0 tells all what follows from them. Nothing here depends on
rows, with one exception: if the plan has a release that rests on one site's rows, a site says whether it has
fewer than its policy asks for.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.accounting import DELTA, epsilon_of, rho_of
from ppdm_mpi.federation.budget import Budget
from ppdm_mpi.federation.checkpoints import Checkpoint
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms

_SENTENCE = "The sites compared their settings and versions, and site 0 learned their policies' limits."
SETTINGS = Release("settings", _SENTENCE, "public", rows="none")
CONSENT = Release("consent", _SENTENCE, "public", rows="none")

#: The tasks that take --epsilon, and what they release then.
_PRIVATE_TASKS = ("train", "stats")
_ANY_NOISY_SUM = Release("noisy sum", "", sensitivity=1.0)
NOTHING_TO_SAVE = "--checkpoint has nothing to save in this run. If it is interrupted, it starts afresh"


class Refusal(NamedTuple):
    site: int
    topic: str
    kind: str
    reason: str


@dataclass(frozen=True)
class Review:
    """A plan, and what the sites' policies say to it. It is the same at all sites."""

    plan: Plan
    terms: Terms
    sites: int
    #: Of optional releases too, which are then withheld at all sites: the others' would betray the last.
    refusals: Sequence[Refusal]
    #: The change of flags that gives the nearest run which all policies allow, if there is one.
    remedy: str | None

    def refusals_of(self, release: Release) -> list[Refusal]:
        return [each for each in self.refusals if (each.topic, each.kind) == release.key]

    @property
    def withheld(self) -> list[str]:
        """A sentence for each optional release that a policy forbids."""
        optional = {release.key for release in self.plan.releases if release.optional}
        last = {each.topic: each for each in self.refusals if (each.topic, each.kind) in optional}
        return [
            f"{each.topic!r} is withheld, as the policy of site {each.site} asks: {each.reason}"
            for each in last.values()
        ]

    @property
    def warnings(self) -> list[str]:
        """All that the run will warn of, as far as that is known without a statistic."""
        return [*[*self.terms.risks, *self.plan.risks] * (self.sites > 1), *self.withheld]

    @property
    def refusal(self) -> str | None:
        """Why the run cannot go ahead, or None if it can."""
        needed = [release for release in self.plan.releases if not release.optional]
        fatal = [each for release in needed for each in self.refusals_of(release)]
        if not fatal:
            return None
        first = fatal[0]
        others = sorted({each.site for each in fatal} - {first.site})
        text = f"the policy of site {first.site} refuses the release {first.topic!r}: {first.reason}. "
        if others:
            text += (
                f"Site{'s' * (len(others) > 1)} {', '.join(map(str, others[:8]))} cannot take part either. "
            )
        text += "No statistic has left any site. "
        if self.remedy is None:
            return text + "No other flags for this command would pass"
        return text + f"The nearest run that all policies allow: {self.remedy}"

    def to_json(self) -> dict[str, Any]:
        releases = [
            {
                **asdict(release),
                "kind": release.kind_under(self.terms.privacy),
                "refused_by": [
                    {"site": each.site, "reason": each.reason} for each in self.refusals_of(release)
                ],
            }
            for release in self.plan.releases
        ]
        verdict = {"allowed": self.refusal is None, "refusal": self.refusal, "remedy": self.remedy}
        said = {"warnings": self.warnings, "releases": releases}
        return {"task": self.plan.task, "sites": self.sites, **verdict, **said}


class DryRun(Exception):
    """Ends a dry run, once the plan has been reviewed."""

    def __init__(self, review: Review, leads: bool = True) -> None:
        super().__init__("this was a dry run, so nothing was computed")
        self.review = review
        #: Whether this rank hosts site 0, and so prints the review.
        self.leads = leads


async def consent(
    fed: Federation, plan: Plan, rows: int, rho: float = 0.0, account: str | None = None
) -> None:
    """Open the door for `plan`, or raise at all sites. `rows` is this site's number of rows.

    A run with noise spends `rho`, some of which it may have spent before under `account`, if it resumes.
    A task that is part of a larger one, whose plan covers it, asks nothing again.
    """
    door = fed.door
    if door.planned is not None and all(each.key in door.planned or each.optional for each in plan.releases):
        return
    fed.site.enter("agreeing on the plan")
    # A site that may send nothing at all must say so to its own user.
    door.check(CONSENT)
    door.set_budget(rho, account)
    if record := fed.site.ledger.spending_records.get(fed.site.index):
        door.budget = Budget(rho, record.spent(without=account))
    own = json.loads(json.dumps({"task": plan.task, **plan.settings}))
    if fed.site.own_users:
        # Each user sees one site's output only, so every site looks for the difference itself.
        for site, theirs in enumerate(await fed.broadcast(SETTINGS, await fed.gather(SETTINGS, own))):
            refuse_differences(own, theirs, f"site {site}")
    else:
        refuse_differences(own, await fed.broadcast(SETTINGS, own), "site 0")
    door.too_small = rows < door.policy.min_rows and any(each.rows == "site" for each in plan.releases)
    answers = await fed.gather(
        CONSENT, None if door.policy == Policy() else [asdict(door.policy), door.too_small, door.budget]
    )
    refusals, remedy = await fed.broadcast(CONSENT, answers and _judge(plan, fed.terms, answers))
    plan = replace(plan, releases=list({each.key: each for each in plan.releases}.values()))
    review = Review(plan, fed.terms, fed.site.count, [Refusal(*each) for each in refusals], remedy)
    if fed.dry_run:
        raise DryRun(review)
    if review.refusal:
        raise FederationError(review.refusal)
    door.planned = {each.key for each in plan.releases if not review.refusals_of(each)}
    for text in review.withheld:
        fed.site.announce(text)
    if fed.checkpoint.enabled and not plan.resumable:
        fed.checkpoint = Checkpoint()
        fed.site.announce(NOTHING_TO_SAVE)


def refuse_differences(own: Mapping[str, Any], first: Mapping[str, Any], whose: str) -> None:
    """Different settings would give a wrong sum or a deadlock."""
    for name in {**first, **own}:
        if first.get(name) != own.get(name):
            raise InputError(
                f"the {name} is {own.get(name)!r} here, but {first.get(name)!r} at {whose}; all sites need "
                "the same"
            )


class _Answer(NamedTuple):
    policy: Policy
    too_small: bool
    budget: Budget


def _judge(plan: Plan, terms: Terms, sent: Sequence[Any]) -> tuple[list[Refusal], str | None]:
    """Site 0's verdict on the plan: the refusals, and the nearest run without any."""
    answers = {
        site: _Answer(Policy(**answer[0]), answer[1], Budget(*answer[2]))
        for site, answer in enumerate(sent)
        if answer
    }

    def refusals(releases: Sequence[Release], terms: Terms, rho: float | None = None) -> list[Refusal]:
        return [
            Refusal(site, *release.key, reason)
            for release in releases
            for site, (policy, too_small, budget) in answers.items()
            for asked in [budget if rho is None else budget._replace(rho=rho)]
            if (reason := policy.objection(release, terms, len(sent), too_small, asked))
        ]

    found = refusals(plan.releases, terms)
    min_rows = max([terms.min_rows, *(answer.policy.min_rows for answer in answers.values())])
    more_rows = f"--min-rows {min_rows}" if min_rows > terms.min_rows else ""
    runs = {"": plan.releases, **plan.alternatives}.items()
    for sharing, (flags, releases), privacy in product(
        dict.fromkeys([terms.allow_row_sharing, False]), runs, dict.fromkeys([terms.privacy, "masks"])
    ):
        needed = [release for release in releases if not release.optional]
        if not refusals(
            needed, replace(terms, privacy=privacy, min_rows=min_rows, allow_row_sharing=sharing)
        ):
            changes = " ".join(
                filter(None, (flags, "--privacy masks" * (privacy != terms.privacy), more_rows))
            )
            if sharing != terms.allow_row_sharing:
                changes = f"{changes}, and" if changes else "the same"
                changes += " without --allow-row-sharing"
            return found, changes or None
    epsilon = _epsilon_left(list(answers.values()))
    if epsilon and plan.task in _PRIVATE_TASKS:
        masked = replace(terms, privacy="masks", allow_row_sharing=False)
        if not refusals([CONSENT, _ANY_NOISY_SUM], masked, rho_of(epsilon)):
            noisy = any(answer.budget.rho for answer in answers.values())
            rest = f" --delta {DELTA:g}" if noisy else " with --schema, and default settings otherwise"
            return found, f"--epsilon {epsilon:g}{rest}"
    return found, None


def _epsilon_left(answers: Sequence[_Answer]) -> float:
    """The largest ε, in hundredths, that every site with a `max_epsilon` can still afford."""
    left = [
        rho_of(policy.max_epsilon) - budget.spent
        for policy, _, budget in answers
        if policy.max_epsilon is not None
    ]
    epsilon = epsilon_of(max(min(left, default=0.0), 0.0))
    return math.floor(100 * epsilon + 1e-4) / 100
