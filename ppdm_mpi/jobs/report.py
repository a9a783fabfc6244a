"""`ppdm report`: from a model file, its results or a dictionary's folder to one HTML page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from jinja2 import TemplateError

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.dictionary.scoring import traced
from ppdm_mpi.jobs.inspect import summarise
from ppdm_mpi.jobs.opening import folder_of, is_dictionary, read_dictionary
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.maths.mixture.monitor import FALSE_ALARMS
from ppdm_mpi.report.classifier import classifier_page
from ppdm_mpi.report.dictionary import dictionary_page
from ppdm_mpi.report.figures import Figures
from ppdm_mpi.report.results import results_page
from ppdm_mpi.storage.atomic import PathLike, replacing
from ppdm_mpi.storage.model import Model, load_model
from ppdm_mpi.storage.ownership import written_kind
from ppdm_mpi.storage.results import KIND as RESULTS
from ppdm_mpi.storage.results import load_results, model_digest


def report(
    path: PathLike,
    output: PathLike,
    sites: Sequence[int] | None = (),
    results: Sequence[PathLike] = (),
    *,
    data: PathLike | None = None,
    columns: ColumnOptions | None = None,
    false_alarms: float = FALSE_ALARMS,
) -> None:
    """Write the page. It shows the private parts of a dictionary's `sites`, and None means all.

    A page with private parts is readable by its owner only. `results` are files of `evaluate` or `validate`
    to show with a model, and `path` may be such a file too. `data` holds one site's new rows to score.
    """
    if data is not None and (sites is None or len(set(sites)) != 1):
        raise InputError("--data shows a site's new rows, and needs a dictionary and one --site")
    private, results = False, [results] if isinstance(results, str | os.PathLike) else list(results)
    if is_dictionary(path):
        if results:
            raise InputError("--results applies to a model, and this is a dictionary", file=path)
        folder = folder_of(path)
        Guard(folder.glob("*.h5"), data).file(output, "report")
        stored, profiles = read_dictionary(folder, sites, without_repeats(print_warning))
        if data is not None:
            profiles = {i: traced(stored, own, data, columns, false_alarms) for i, own in profiles.items()}
        page = dictionary_page(stored, profiles, _name(folder), None if data is None else _name(data))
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
            page = classifier_page(model, summarise(model), _name(path), shown)
    with replacing(output, private) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _read_results(path: PathLike, model: Model | None) -> Figures:
    """Results that can be drawn, and that can be of this model."""
    found = load_results(path)
    try:
        results_page([found], "")
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, TemplateError) as error:
        raise InputError(f"the results are damaged ({type(error).__name__}: {error})", file=path) from None
    if model is None:
        return found
    if set(found["classes"]) != set(model.schema.classes):
        raise InputError("these results are for other classes than the model's", file=path)
    if found.get("method", method := model.trained.settings.method) != method:
        raise InputError(
            f"these results are of --method {found['method']}, and the model is {method}", file=path
        )
    if found.get("model") not in (None, model_digest(model)):
        raise InputError("these results are of another model; evaluate this one", file=path)
    return found


def _name(path: PathLike) -> str:
    """The page may be passed on, so it does not say where the file lies."""
    return os.path.basename(os.path.abspath(path))
