"""Reads the file that `--policy` names."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.budget import PolicyRecord
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.sources import path_for_site
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.ownership import written_kind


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


def spending_record(policy: Policy, site: int, options: RunOptions) -> PolicyRecord | None:
    """Where the site's runs are added up, if its policy limits them."""
    if policy.max_epsilon is None or options.policy_file is None:
        return None
    path = path_for_site(os.fspath(options.policy_file), site)
    if not os.path.isfile(path):
        raise InputError(
            "a policy with max_epsilon must be a plain file, beside which its spending is kept", file=path
        )
    record = PolicyRecord(path, policy.max_epsilon, options.ledger)
    if record.path.exists() and record.path.stat().st_size and written_kind(record.path) != "spending":
        raise InputError(
            "the policy's spending is kept here, and ppdm did not write this file", file=record.path
        )
    if not os.access(record.path if record.path.exists() else record.path.parent, os.W_OK):
        cause = "the policy's spending is kept here; make this file, and let this user write to it"
        raise InputError(cause, file=record.path)
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would let the last of two limits win, silently."""
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise InputError(f"the policy gives {max(keys, key=keys.count)!r} twice")
    return dict(pairs)
