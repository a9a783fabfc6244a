"""`ppdm report`: from a model file, its results or a dictionary's folder to one HTML page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from jinja2 import TemplateError

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.dictionary.scoring import traced
from ppdm_mpi.jobs.inspect import summarise
from ppdm_mpi.jobs.opening import folder_of, is_dictionary, read_dictionary
from ppdm_mpi.jobs.outputs import Guard, write_page
from ppdm_mpi.jobs.sources import path_for_site
from ppdm_mpi.monitoring.alarms.monitor import FALSE_ALARMS
from ppdm_mpi.monitoring.page import dictionary_page
from ppdm_mpi.monitoring.protocol import Profile
from ppdm_mpi.options import declared
from ppdm_mpi.report.figures import Figures
from ppdm_mpi.report.model_page import model_page
from ppdm_mpi.report.results import results_page
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.ownership import written_kind
from ppdm_mpi.study.evaluation.stored import KIND as RESULTS
from ppdm_mpi.study.evaluation.stored import load_results, model_digest
from ppdm_mpi.study.model import Model, load_model
from ppdm_mpi.study.settings import Settings

#: Settings that leave the fit as it is.
_NOT_OF_THE_FIT = ("per_site", "positive", "threshold", "keep_modules")
#: Those that a kernel model records as training chose them, and the value that leaves the choice to it.
_CHOSEN = {"sigma": None, "ridge": None, "meta_ridge": None, "basis_size": None, "scaling": "tuned"}


def report(
    path: PathLike,
    output: PathLike,
    sites: Sequence[int | str] | None = (),
    results: Sequence[PathLike] = (),
    *,
    data: PathLike | None = None,
    columns: ColumnOptions | None = None,
    false_alarms: float = FALSE_ALARMS,
) -> None:
    """Write the page. It shows the private parts of a dictionary's `sites`, and None means all.

    A page with private parts is readable by its owner only. `results` are files of `evaluate` or `validate`
    to show with a model, and `path` may be such a file too. `data` holds new rows to score: one site's, or
    each site's if {site} stands for its name or number.
    """
    of_fleet = data is not None and "{site}" in os.fspath(data) and (sites is None or len(sites) > 0)
    if data is not None and not of_fleet and (sites is None or len(set(sites)) != 1):
        raise InputError(
            "--data shows a site's new rows, and needs one --site, or --all-sites and {site} in its name"
        )
    private, results = False, [results] if isinstance(results, str | os.PathLike) else list(results)
    if is_dictionary(path):
        if results:
            raise InputError("--results applies to a model, and this is a dictionary", file=path)
        folder = folder_of(path)
        stored, profiles = read_dictionary(folder, sites, without_repeats(print_warning))
        files = {} if data is None else {site: _own_file(data, site, own) for site, own in profiles.items()}
        Guard(folder.glob("*.h5"), list(files.values())).file(output, "report")
        problems: dict[int, str] = {}
        for site, file in files.items():
            try:
                profiles[site] = traced(stored, profiles[site], file, columns, false_alarms)
            except InputError as error:
                if not of_fleet or len(problems) == len(files) - 1:
                    raise
                print_warning(f"site {profiles[site].name or site} is not scored: {error}")
                profiles[site], problems[site] = replace(profiles[site], trace=None), error.cause
        scored = None if data is None else _name(data)
        page = dictionary_page(stored, profiles, _name(folder), scored, problems if of_fleet else None)
        private = bool(profiles)
    else:
        Guard(path, results).file(output, "report")
        only_results = Path(path).suffix == ".json" or written_kind(path) == RESULTS
        model = None if only_results else load_model(path)
        if sites is None or sites:
            raise InputError("--site and --all-sites apply to a dictionary, and this is none", file=path)
        shown = [_read_results(file, model) for file in [path] * only_results + results]
        if model is None:
            page = results_page(shown, _name(path))
        else:
            page = model_page(model, summarise(model), _name(path), shown)
    write_page(output, page, private)


def _own_file(pattern: PathLike, site: int, profile: Profile) -> str:
    """With the site's name for {site}, or its number if only that file is there."""
    numbered = path_for_site(os.fspath(pattern), site)
    if profile.name is None or os.sep in profile.name or profile.name == "..":
        return numbered
    named = os.fspath(pattern).replace("{site}", profile.name)
    # Where names are numbers too, the file with this site's number may be another's.
    by_number = not profile.name.isdecimal() and not os.path.exists(named) and os.path.exists(numbered)
    return numbered if by_number else named


def _read_results(path: PathLike, model: Model | None) -> Figures:
    """Results that can be drawn, and that can be of this model."""
    found = load_results(path)
    try:
        results_page([found], "")
        difference = model and _difference(found, model)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, TemplateError) as error:
        raise InputError(f"the results are damaged ({type(error).__name__}: {error})", file=path) from None
    if difference:
        raise InputError(f"these results are {difference}", file=path)
    return found


def _difference(found: Figures, model: Model) -> str | None:
    """What shows that the results are neither the model's own, nor a validation of its way of training."""
    schema, settings = model.schema, model.trained.settings
    if set(found["classes"]) != set(schema.classes):
        return "for other classes than the model's"
    if found.get("method", settings.method) != settings.method:
        return f"of --method {found['method']}, and the model is {settings.method}"
    if "model" in found:
        return None if found["model"] == model_digest(model) else "of another model; evaluate this one"
    if found.get("label") != schema.label:
        return f"for the label {found.get('label')!r}, and the model's is {schema.label!r}"
    rows = int(model.trained.class_counts.sum())
    if "training" not in found:
        return None if found["rows"] == rows else f"of {found['rows']:,} rows, and the model of {rows:,}"
    if flag := _other_flag(Settings(**found["training"]["settings"]), settings):
        return f"of another {flag} than the model's"
    means, plain = found["training"]["means"], [column for column in schema.columns if not column.derived]
    if set(means) != {column.name for column in plain}:
        return "of other columns than the model's"
    same_rows = all(
        len(column.fill) == len(means[column.name])
        and np.allclose(column.fill, means[column.name], 1e-9, 1e-12)
        for column in plain
    )
    # With sites as folds, a small site has no part and what is rare at one site is merged, so means differ.
    by_sites = found["folds"] == "sites" and found["rows"] <= rows
    return None if same_rows or by_sites else "of other rows than the model's"


def _other_flag(asked: Settings, recorded: Settings) -> str | None:
    """A flag by which training with `asked` cannot have given a model that records these settings."""
    chosen = {}
    if recorded.method != "linear":
        chosen = {
            name: getattr(recorded, name) for name, free in _CHOSEN.items() if getattr(asked, name) == free
        }
        if (asked.basis_size or 0) > (recorded.basis_size or 0):  # the limits on detail may have lowered it
            chosen["basis_size"] = recorded.basis_size
        chosen["kernel"] = recorded.kernel if asked.family == recorded.family else asked.family
    for name, option in declared(Settings).items():
        if name not in _NOT_OF_THE_FIT and chosen.get(name, getattr(asked, name)) != getattr(recorded, name):
            return option.flag_name
    return None


def _name(path: PathLike) -> str:
    """The page may be passed on, so it does not say where the file lies."""
    return os.path.basename(os.path.abspath(path))
