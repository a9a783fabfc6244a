"""The jobs behind the commands. Each is imported on first use, so that a command loads only what it runs."""

from __future__ import annotations

import importlib
from typing import Any

#: Name: the module that defines it.
_EXPORTS = {
    "RunOptions": "jobs.run",
    "audit": "jobs.audit",
    "train": "jobs.train",
    "predict": "jobs.predict",
    "evaluate": "jobs.evaluate",
    "inspect": "jobs.inspect",
    "report": "jobs.report",
    "summarise": "jobs.inspect",
    "demo": "jobs.demo",
    "reproduce": "jobs.reproduce",
    "Experiment": "jobs.experiment",
    "DictionarySettings": "protocols.dictionary",
    "Prior": "maths.mixture",
    "fit_dictionary": "jobs.dictionary.fitting",
    "join_site": "jobs.dictionary.fitting",
    "score_file": "jobs.dictionary.scoring",
    "demonstrate_fleet": "jobs.dictionary.fleet",
    "load_dictionary": "storage.dictionary",
    "load_profile": "storage.dictionary",
    "split": "jobs.split",
    "check": "jobs.check",
    "stats": "jobs.stats",
    "Sources": "jobs.sources",
    "ColumnOptions": "data.options",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"ppdm_mpi.{_EXPORTS[name]}"), name)
