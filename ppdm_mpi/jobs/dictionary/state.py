"""The file of `score --state`, from which scoring goes on after a restart. It holds the last rows' values."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

import numpy as np

from ppdm_mpi.data.times import TimeReader
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.dictionary.readings import Readings
from ppdm_mpi.monitoring.alarms.memory import recall, remember
from ppdm_mpi.monitoring.alarms.monitor import Watch
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.hdf5 import read_file, write_file

KIND, VERSION = "scoring-state", 1


class State:
    """How far one site's rows have been scored. Without a path, nothing is read or saved."""

    def __init__(self, path: PathLike | None, owner: str, watch: Watch, dates: str | None) -> None:
        """`owner` tells this fit and site from all others."""
        self.path, self.owner, self.watch, self.reader = path, owner, watch, TimeReader(dates)
        #: By its real path, each output's header, and its size without the events that were still open.
        self.outputs: dict[str, tuple[str, int]] = {}
        self.latest, self.ties = -np.inf, 0  # the latest time that was scored, and the rows that had it
        self.skipped = 0
        self._catching_up, self._ties_left = False, 0
        if path is not None and os.path.exists(path) and os.path.getsize(path):
            self._load(path)
            self.reader.dates = dates or self.reader.dates

    def unscored(self, batch: Readings) -> Readings | None:
        """The batch without the rows that an earlier run has scored, as `tail -n +1` sends them again."""
        if not self._catching_up or (times := batch.series.times) is None:
            return batch
        tied = times == self.latest
        # A first row with the latest time may be a new one, if times are too coarse to tell rows apart.
        replay = self.skipped or self.ties == 1 or not tied[0]
        new = (times > self.latest) | (tied & (np.cumsum(tied) > self._ties_left * replay))
        first = int(new.argmax()) if new.any() else len(new)
        self.skipped, self._ties_left = self.skipped + first, self._ties_left - int(tied[:first].sum())
        self._catching_up = not new.any()
        return batch.since(first) if new.any() else None

    def save(self, batch: Readings) -> None:
        """After this batch has been scored and written."""
        if self.path is None:
            return
        if (times := batch.series.times) is not None and len(times := times[~np.isnan(times)]):
            self.ties = self.ties * bool(times[-1] == self.latest) + int((times == times[-1]).sum())
            self.latest = float(times[-1])
        memory, arrays = remember(self.watch)
        meta: dict[str, Any] = {"owner": self.owner, "watch": memory, "reader": asdict(self.reader)}
        meta |= {
            "outputs": self.outputs,
            "latest": self.latest,
            "ties": self.ties,
            "learned": self.watch.monitor.rows,
        }
        write_file(self.path, KIND, VERSION, meta, arrays, private=True)

    def _load(self, path: PathLike) -> None:
        file = read_file(path, KIND, VERSION)
        try:
            if file.meta["owner"] != self.owner:
                raise InputError("this is the state of another site or fit; name a new file", file=path)
            recall(self.watch, file.meta["watch"], file.arrays)
            if file.meta["learned"] != self.watch.monitor.rows:  # there has been an update
                self.watch.forget_shifts()
            self.reader, self.outputs = TimeReader(**file.meta["reader"]), dict(file.meta["outputs"])
            self.latest, self.ties = float(file.meta["latest"]), int(file.meta["ties"])
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise file.damaged(f"its contents make no sense ({error})") from None
        self._catching_up, self._ties_left = self.ties > 0, self.ties
