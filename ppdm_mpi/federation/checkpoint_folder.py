"""A site's checkpoint on disk: `DIR/site-NNN/`, readable by its owner only.

`identity.h5` holds the settings and a digest of the data, `position.json` the phase last entered, and
`NAME-STEP.h5` a saved state.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.checkpoints import BEYOND_LIMITS, Checkpoint, State
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.storage.atomic import PathLike, check_writable, is_temporary, replacing
from ppdm_mpi.storage.hdf5 import FileContents, read_file, stored_kind, write_file

#: Version 1 is from before the limits on detail.
VERSION = 2

_STATE = re.compile(r"(.+)-(0[0-9]{5}|[1-9][0-9]{5,})\.h5")


def checkpoint_folder(root: PathLike, site: int) -> Path:
    return Path(root, f"site-{site:03d}")


def foreign_files(folder: Path) -> list[Path]:
    """Other people's files that have names which a checkpoint is likely to use."""
    paths = [folder / "identity.h5", *folder.glob("*-0?????.h5")]
    found = [path for path in paths if os.path.lexists(path) and not _is_ours(path)]
    position = folder / "position.json"
    return found + [position] * (os.path.lexists(position) and _phase_in(position) is None)


class FolderCheckpoint(Checkpoint):
    enabled = True

    def __init__(self, folder: PathLike, site: int, run_settings: Mapping[str, Any]) -> None:
        self._root = Path(folder)
        self._folder = checkpoint_folder(folder, site)
        self._run_settings = run_settings
        self._held: dict[str, deque[tuple[int, State]]] = defaultdict(lambda: deque(maxlen=2))
        #: For each name, the step that this run last saved or loaded.
        self._latest: dict[str, int] = {}
        self._phase = "starting"
        self._bound = False
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep a checkpoint here: {error.strerror}", file=folder) from error
        check_writable(self._folder / "identity.h5")
        self.exists = (self._folder / "identity.h5").exists()
        self.reached = _phase_in(self._folder / "position.json")

    def bind(self, settings: Any, *arrays: NDArray[Any] | None) -> None:
        digest = hashlib.sha256()
        for array in arrays:
            if array is not None:
                digest.update(f"{array.dtype.str} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        identity = _plain(self._run_settings) | _plain(settings) | {"data": digest.hexdigest()}
        path = self._folder / "identity.h5"
        if self.exists:
            # An option that was added since the checkpoint was written counts as having had its default.
            stored = _read(path)
            earlier = _defaults(Terms()) | _defaults(settings) | stored.meta | _implied(stored.meta)
            self.predates_limits = stored.version == 1 and self.complete
            changed = [key for key in earlier | identity if earlier.get(key) != identity.get(key)]
            if stored.version == 1:
                changed = [key for key in changed if key != "allow_row_sharing"]
                if changed == ["data"] and not identity["allow_row_sharing"]:
                    raise InputError(f"unless the data has changed, {BEYOND_LIMITS}", file=self._root)
            if changed:
                raise InputError(
                    f"this checkpoint belongs to another run; changed since: {', '.join(changed)}. "
                    "Restore that, or name an empty folder with --checkpoint",
                    file=self._root,
                )
        if not (self.exists and self.complete):
            for orphan in self._folder.iterdir():
                if _STATE.fullmatch(orphan.name) and _is_ours(orphan):
                    orphan.unlink()
            write_file(path, "checkpoint", VERSION, identity, {}, private=True)
        for unfinished in filter(is_temporary, self._folder.iterdir()):
            unfinished.unlink()
        # One that may turn out to be beyond the limits stays untouched until something new is saved.
        self._bound = not self.predates_limits
        self.note_phase(self._phase)

    def implied(self, settings: Any) -> dict[str, Any]:
        if not (self.exists and self.complete) or (stored := _read(self._folder / "identity.h5")).version > 1:
            return {}
        # The committee was the default up to this version.
        by_default = settings.method == "blend" and stored.meta.get("method") == "committee"
        return ({"method": "committee"} if by_default else {}) | (
            _implied(stored.meta) if settings.kernel is None else {}
        )

    def _of_first_release(self) -> bool:
        return self.exists and self.complete and bool(_implied(_read(self._folder / "identity.h5").meta))

    def save(self, name: str, state: State, step: int = 0) -> None:
        self._write(name, state, step)
        self._held[name] = deque((held for held in self._held[name] if held[0] != step), maxlen=2)
        if step != self._latest.get(name):
            # An earlier run may have left steps between these two or beyond, which other sites never saved.
            for stale in set(self.steps(name)) - {step, self._latest.get(name)}:
                self._path(name, stale).unlink()
            self._latest[name] = step

    def hold(self, name: str, state: State, step: int = 0) -> None:
        self._held[name].append((step, state))

    def flush(self) -> None:
        for name, states in self._held.items():
            for step, state in dict(states).items():
                self._write(name, state, step)

    def steps(self, name: str) -> list[int]:
        found = filter(None, map(_STATE.fullmatch, os.listdir(self._folder)))
        return sorted(int(each[2]) for each in found if each[1] == name and _is_ours(self._folder / each[0]))

    def load(self, name: str, step: int = 0) -> State | None:
        if not self._path(name, step).exists():
            return None
        stored = _read(self._path(name, step))
        if name in ("sums_single", "sums_double") and stored.version == 1 and self._of_first_release():
            return None  # they lack their constant column
        self._latest[name] = step
        return {**stored.meta, **stored.arrays}

    def note_phase(self, phase: str) -> None:
        self._phase = phase
        if self._bound and phase != self.reached:
            with replacing(self._folder / "position.json", private=True) as temporary:
                temporary.write_text(json.dumps({"version": VERSION, "phase": phase}))
            self.reached = phase

    def _write(self, name: str, state: State, step: int) -> None:
        path, self._bound = self._path(name, step), True
        if os.path.lexists(path) and not _is_ours(path):
            raise InputError("ppdm did not write this file, and needs its name for the checkpoint", file=path)
        arrays = {key: value for key, value in state.items() if isinstance(value, np.ndarray)}
        meta = {key: value for key, value in state.items() if key not in arrays}
        write_file(path, "checkpoint", VERSION, meta, arrays, private=True)

    def _path(self, name: str, step: int) -> Path:
        return self._folder / f"{name}-{step:06d}.h5"


def _implied(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The first release trained with the Gaussian kernel only."""
    return {"kernel": "gaussian"} if "sigma" in identity and "kernel" not in identity else {}


def _plain(settings: Any) -> dict[str, Any]:
    """A dataclass or a mapping, as it comes back from JSON."""
    given = asdict(settings) if is_dataclass(settings) and not isinstance(settings, type) else settings
    return dict(json.loads(json.dumps(given)))


def _defaults(settings: Any) -> dict[str, Any]:
    return _plain(type(settings)()) if is_dataclass(settings) and not isinstance(settings, type) else {}


def _is_ours(path: Path) -> bool:
    """An empty file counts, since a crash of the machine can leave one, and replacing it loses nothing."""
    return path.is_file() and (not path.stat().st_size or stored_kind(path) == "checkpoint")


def _phase_in(position: Path) -> str | None:
    with suppress(OSError, ValueError, AttributeError):
        found = json.loads(position.read_bytes())
        if found.keys() == {"version", "phase"}:
            return str(found["phase"])
    return None


def _read(path: Path) -> FileContents:
    try:
        return read_file(path, "checkpoint", VERSION)
    except InputError as error:
        raise InputError(f"{error.cause}. Delete the file to go on without it", file=path) from error
