"""Collaborative dictionary learning: shared atoms, private weights."""

from ppdm_mpi.monitoring.protocol.learning import (
    first_unsupported,
    join_dictionary,
    learn_dictionary,
    update_profile,
)
from ppdm_mpi.monitoring.protocol.results import Comparison, Dictionary, DictionarySettings, Profile

__all__ = [
    "Comparison",
    "Dictionary",
    "DictionarySettings",
    "Profile",
    "first_unsupported",
    "join_dictionary",
    "learn_dictionary",
    "update_profile",
]
