"""Reads the file that `--policy` names."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.jobs.sources import path_for_site
from ppdm_mpi.storage.atomic import PathLike


def read_policy(pattern: PathLike | None, site: int) -> Policy:
    if pattern is None:
        return Policy()
    path = path_for_site(os.fspath(pattern), site)
    try:
        return Policy.from_json(json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats))
    except InputError as error:
        raise InputError(error.cause, file=path) from None
    except OSError as error:
        raise InputError(f"cannot read the policy: {error.strerror}", file=path) from None
    except json.JSONDecodeError as error:
        raise InputError(f"the policy is not JSON: {error.msg}", file=path, line=error.lineno) from None
    except (ValueError, RecursionError):
        raise InputError("the policy is not JSON text", file=path) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would let the last of two limits win, silently."""
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise InputError(f"the policy gives {max(keys, key=keys.count)!r} twice")
    return dict(pairs)
