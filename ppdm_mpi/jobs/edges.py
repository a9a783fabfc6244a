"""Reads the edge list that `--graph FILE` names."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.graphs import Edge
from ppdm_mpi.federation.terms import GRAPHS

_EDGE = re.compile(r"([0-9]{1,9})(?:\s*[,;]\s*|\s+)([0-9]{1,9})")


def read_edges(path: str | os.PathLike[str], count: int) -> tuple[Edge, ...]:
    """One edge a line: two site numbers, from 0, with spaces or a comma between. `#` starts a comment."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"no such edge list, and not one of {', '.join(GRAPHS)}", file=path) from None
    except OSError as error:
        raise InputError(f"cannot read the edge list: {error.strerror}", file=path) from None
    except UnicodeDecodeError:
        raise InputError("the edge list is not UTF-8 text", file=path) from None

    edges = []
    for number, line in enumerate(text.split("\n"), 1):
        content = line.partition("#")[0].strip()
        if not content:
            continue
        match = _EDGE.fullmatch(content)
        if match is None:
            cause = f"expected two site numbers such as '0 1', and found {content[:40]!r}"
            raise InputError(cause, file=path, line=number)
        a, b = int(match[1]), int(match[2])
        if a == b:
            raise InputError(f"the edge joins site {a} to itself", file=path, line=number)
        if max(a, b) >= count:
            cause = f"there is no site {max(a, b)}: the {count} sites are numbered 0 to {count - 1}"
            raise InputError(cause, file=path, line=number)
        edges.append((a, b))
    return tuple(edges)
