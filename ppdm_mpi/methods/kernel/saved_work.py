"""A site's own checkpointed work, which is valid only for the shared choices that it was done under."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from ppdm_mpi.federation.checkpoints import Checkpoint, State


class SavedWork:
    def __init__(self, checkpoint: Checkpoint, *choices: Any) -> None:
        self._checkpoint = checkpoint
        digest = hashlib.sha256()
        for choice in choices if checkpoint.enabled else ():
            digest.update(np.asarray(choice).tobytes())
        self._tag = digest.hexdigest()

    def save(self, name: str, state: State) -> None:
        self._checkpoint.save(name, {**state, "tag": self._tag})

    def hold(self, name: str, state: State) -> None:
        self._checkpoint.hold(name, {**state, "tag": self._tag})

    def load(self, name: str) -> State | None:
        state = self._checkpoint.load(name)
        return state if state and state["tag"] == self._tag else None
