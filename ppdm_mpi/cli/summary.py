"""The few lines on a model that end `ppdm train` and begin `ppdm inspect`, from `api.summarise`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.registry import METHODS, OUTCOMES
from ppdm_mpi.report.figures import decision_text
from ppdm_mpi.report.formats import some

#: The summary names at most so many variables.
MOST_NAMED = 5


def summary(found: Mapping[str, Any]) -> str:
    method, outcome = METHODS[found["method"]], OUTCOMES[found["task"]]
    rows = "about " * bool(found["epsilon"]) + some(found["rows"], "row")
    lines = [
        f"{found['title']}: {some(found['sites'], 'site')}, {rows}, "
        f"{some(len(found['features']), 'feature')}, predicting {found['label']} "
        f"({outcome.describe(found['classes'])})"
    ]
    if facts := method.facts(found):
        lines.append(f"Settings: {', '.join(f'{name} {value}' for name, value in facts.items())}")
    if found["positive"] is not None:
        lines.append(decision_text(found))
    if found["validation"]:
        lines += [*outcome.lines(found), f"  {found['validation_method']}"]
    if found["importance"]:
        leading = list(found["importance"].items())[:MOST_NAMED]
        lines.append(f"Most important: {', '.join(f'{name} {share:.0%}' for name, share in leading)}")
    lines += method.text(found)
    if found["holds_rows"]:
        lines.append("The model file holds training rows. Guard it as you guard the data.")
    elif found["holds_modules"]:
        lines.append("The model file holds each site's module, which may betray a small site's rows.")
    return "\n".join(lines)
