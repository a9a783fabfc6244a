"""The JSON file of `evaluate` and `validate`, which `ppdm report` reads. See docs/validation.md."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.errors import InputError
from ppdm_mpi.storage.atomic import PathLike, replacing
from ppdm_mpi.study.model import Model

KIND = "results"
VERSION = 1
#: The first keys of every result, so that the output of `--json` is such a file too.
MARK = {"format": f"ppdm-{KIND}", "version": VERSION}

_LARGEST = 1 << 28


def model_digest(model: Model) -> str:
    """A digest that ties results to the model that they belong to."""
    digest = hashlib.sha256(json.dumps(model.schema.to_json()).encode())
    for array in model.predictor.stored()[1].values():
        digest.update(np.asarray(array if array is not None else ()).tobytes())
    return digest.hexdigest()


def save_results(path: PathLike, results: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(results, allow_nan=False) + "\n", encoding="utf-8")


def load_results(path: PathLike) -> dict[str, Any]:
    try:
        if Path(path).stat().st_size > _LARGEST:
            raise ValueError("too large")
        results = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the results: {error.strerror}", file=path) from None
    except (ValueError, RecursionError):
        results = None
    if not isinstance(results, dict) or results.get("format") != MARK["format"]:
        raise InputError("this is not a result of ppdm evaluate or validate; write one with -o", file=path)
    if results.get("version") != VERSION:
        cause = f"the results have format version {results.get('version')!r}, and this ppdm reads {VERSION}"
        raise InputError(cause, file=path)
    return results
