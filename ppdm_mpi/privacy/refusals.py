"""The options of training that cannot be private, each with the reason."""

from __future__ import annotations

from typing import Any

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.options import changed, declared

DEFAULT_METHOD, METHOD = "blend", "private"

COMMITTEE = (
    "a committee's modules and hit rates are each one site's own, so masks cannot hide them and each would "
    "need all the noise"
)
_EXACT = "its fit needs exact sums"
_OF_METHODS = {
    "blend": COMMITTEE,
    "committee": COMMITTEE,
    "trees": "with that noise, trees do worse than the kernel",
}
_ALLOWED = {*declared(Guarantee), "method", "task", "per_site", "precision", "positive", "threshold"}
_REASONS = {"class_weight": "the noise is sized for rows of equal weight"}
_FIXED = "the private method has features and a fit of its own, which it sets from a noisy count of the rows"


def method_of(settings: Any) -> str:
    """The method that these training settings select. With --epsilon, refuses what cannot be private."""
    if settings.epsilon is None:
        if settings.method == METHOD:
            raise FederationError(f"--method {METHOD} needs --epsilon")
        return str(settings.method or DEFAULT_METHOD)
    if settings.method not in (None, "pooled", METHOD):
        raise refusal(f"--method {settings.method}", _OF_METHODS.get(settings.method, _EXACT))
    options = declared(type(settings))
    for name in changed(settings):
        if name not in _ALLOWED:
            of_committee = options[name].only_for == ("committee",)
            raise refusal(options[name].flag_name, COMMITTEE if of_committee else _REASONS.get(name, _FIXED))
    return METHOD


def refusal(flag: str, reason: str) -> FederationError:
    return FederationError(f"{flag} cannot be used with --epsilon: {reason}. Leave it out")
