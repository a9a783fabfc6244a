"""The few lines on a model that end `ppdm train` and begin `ppdm inspect`, from `api.summarise`."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from ppdm_mpi.cli.coefficients import coefficients_text
from ppdm_mpi.cli.output import percent
from ppdm_mpi.cli.private import private_summary
from ppdm_mpi.report.figures import decision_text, merged_text

#: The summary names at most so many variables, and gives the recall of at most so many classes.
MOST_NAMED = 5


def summary(found: Mapping[str, Any]) -> str:
    if found["method"] == "private":
        return "\n".join(filter(None, [private_summary(found), decision_text(found)]))
    sites = found["sites"]
    label = (
        f"a number ({found['label']})" if found["task"] == "regress" else f"{len(found['classes'])} classes"
    )
    lines = [
        f"{found['title']}: {sites:,} site{'s' * (sites > 1)}, {found['rows']:,} rows, "
        f"{len(found['features']):,} features, {label}"
    ]
    if found["kernel"]:
        lines.append(f"Settings: {', '.join(_kernel_settings(found))}")
    if found["positive"] is not None:
        lines.append(decision_text(found))
    if found["validation"]:
        lines += _for_numbers(found) if found["task"] == "regress" else _for_classes(found)
        lines.append(f"  {found['validation_method']}")
    if found["importance"]:
        leading = list(found["importance"].items())[:MOST_NAMED]
        lines.append(f"Most important: {', '.join(f'{name} {share:.0%}' for name, share in leading)}")
    if "coefficients" in found:
        lines.append(coefficients_text(found))
    if found["holds_rows"]:
        lines.append("The model file holds training rows. Guard it as you guard the data.")
    elif found["holds_modules"]:
        lines.append("The model file holds each site's module, which may betray a small site's rows.")
    return "\n".join([*lines, *found.get("notes", ())])


def _kernel_settings(found: Mapping[str, Any]) -> list[str]:
    chosen = [f"{found['kernel']} kernel", f"sigma {found['sigma']:.4g}", f"ridge {found['ridge']:.3g}"]
    chosen += [f"meta ridge {found['meta_ridge']:.3g}"] if found["meta_ridge"] else []
    chosen += [f"{found['basis_size']:,} landmarks"] if found["basis_size"] else []
    chosen += [f"{found['scaling']} scaling"] * (found["kernel"] == "gaussian")
    return chosen + ["balanced classes"] * bool(found["class_weight"])


def _for_classes(found: Mapping[str, Any]) -> list[str]:
    figures, lines = found["validation"], []
    if found["uneven_classes"]:
        # Accuracy says little here: always naming the largest class would score nearly as well.
        rarest = sorted(found["classes"], key=found["classes"].get)[:MOST_NAMED]
        recalls = ", ".join(
            f"{name} {percent(figures['recall'][name]) or 'unknown (too few rows)'}" for name in rarest
        )
        area = (
            f"AUC {figures['auc']:.3f}{_interval(figures.get('auc_interval'), '.3f')}; "
            if figures.get("auc")
            else ""
        )
        lines.append(f"Validation: {area}recall {recalls}")
        lines.append(
            f"  Accuracy is {percent(figures['accuracy'])}, where always naming the largest class gives "
            f"{percent(figures['majority_accuracy'])}."
            + " Use --threshold to find more of the rare class."
            * (found["threshold"] == 0.5)
        )
    if merged := figures.get("merged"):
        lines.append(textwrap.fill(merged_text([list(found["classes"])[c] for c in merged]), 100))
    error = f"{percent(found['validation_error'])}{_interval(found['validation_interval'], '.1%')}"
    voting = "" if found["vote_error"] is None else f", majority voting {percent(found['vote_error'])}"
    return [*lines, f"Validation error: {found['method']} {error}{voting}"]


def _for_numbers(found: Mapping[str, Any]) -> list[str]:
    figures = found["validation"]
    rmse = f"{figures['rmse']:.4g}{_interval(figures['rmse_interval'], '.4g')}"
    return [f"Validation: RMSE {rmse}, MAE {figures['mae']:.4g}, R² {figures['r2']:.3f}"]


def _interval(limits: Sequence[float] | None, form: str) -> str:
    return f" (95% interval {limits[0]:{form}} to {limits[1]:{form}})" if limits else ""
