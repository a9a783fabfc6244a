"""`ppdm report`: from a model file or a dictionary's folder to one HTML page."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.opening import folder_of, is_dictionary, read_dictionary
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.report.classifier import classifier_page
from ppdm_mpi.report.dictionary import dictionary_page
from ppdm_mpi.storage.atomic import PathLike, replacing
from ppdm_mpi.storage.model import load_model


def report(path: PathLike, output: PathLike, sites: Sequence[int] | None = ()) -> None:
    """Write the page. It shows the private parts of a dictionary's `sites`, and None means all.

    A page with private parts is readable by its owner only.
    """
    private = False
    if is_dictionary(path):
        folder = folder_of(path)
        Guard(folder.glob("*.h5")).file(output)
        stored, profiles = read_dictionary(folder, sites, without_repeats(print_warning))
        page, private = dictionary_page(stored, profiles, _name(folder)), bool(profiles)
    else:
        Guard(path).file(output)
        model = load_model(path)
        if sites is None or sites:
            raise InputError(
                "--site and --all-sites apply to a dictionary, and this is a classifier", file=path
            )
        page = classifier_page(model, _name(path))
    with replacing(output, private) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _name(path: PathLike) -> str:
    """The page may be passed on, so it does not say where the file lies."""
    return os.path.basename(os.path.abspath(path))
