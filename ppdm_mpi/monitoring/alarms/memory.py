"""What a watch carries from one row to the next, as JSON and arrays, so that a later process can go on."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.monitoring.alarms.events import Moment, OpenEvent, Rows
from ppdm_mpi.monitoring.alarms.monitor import Watch

#: The only types that a file can name.
_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (Moment, OpenEvent, Rows)}


def remember(watch: Watch) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    arrays: dict[str, NDArray[Any]] = {}

    def packed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"texts": value.tolist()}
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if type(value).__name__ in _RECORDS:
            parts = [getattr(value, each.name) for each in fields(value)] if is_dataclass(value) else value
            return {type(value).__name__: list(map(packed, parts))}
        if isinstance(value, dict):
            return {"pairs": list(map(packed, value.items()))}
        if isinstance(value, list | tuple):
            return list(map(packed, value))
        return value.item() if isinstance(value, np.generic) else value

    return {
        name: {key: packed(getattr(part, key)) for key in part.CARRIED} for name, part in watch.parts.items()
    }, arrays


def recall(watch: Watch, saved: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    """Put a new watch where the remembered one stood."""

    def unpacked(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(unpacked, value)) if isinstance(value, list) else value
        ((kind, contents),) = value.items()
        if kind == "array":
            return arrays[contents]
        if kind == "texts":
            return np.array(contents, object)
        return dict(unpacked(contents)) if kind == "pairs" else _RECORDS[kind](*unpacked(contents))

    for name, part in watch.parts.items():
        for key in part.CARRIED if name in saved else ():
            setattr(part, key, unpacked(saved[name][key]))
