"""`ppdm run`: a study file's analyses in one sitting, from the sites' files to a folder with one report."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.filters import filtered
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.checkpoint_folder import FolderCheckpoint
from ppdm_mpi.federation.resuming import agree_on_resume_point
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.statement import gist, statement
from ppdm_mpi.federation.subset import Subset
from ppdm_mpi.jobs.console import print_notice
from ppdm_mpi.jobs.inspect import summarise
from ppdm_mpi.jobs.outputs import Guard, write_page
from ppdm_mpi.jobs.run import RunOptions, RunResult, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.jobs.stats import write_table
from ppdm_mpi.jobs.study_file import PROGRESS, read_study
from ppdm_mpi.jobs.train import model_of
from ppdm_mpi.report.study_page import Part, study_page
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.evaluation import stored
from ppdm_mpi.study.model import load_model, save_model
from ppdm_mpi.study.sitting import opening
from ppdm_mpi.study.sitting.analyses import Analysis

VERSION = 1
REPORT = "report.html"

#: For each command, the endings of its files and their kinds. The first holds its result.
_FILES = {
    "stats": {".json": "stats", ".csv": "stats"},
    "train": {".h5": "model"},
    "validate": {".json": "results"},
}


def run_study(
    study: PathLike, sources: Sources, folder: PathLike | None, options: RunOptions | None = None
) -> dict[str, Any] | None:
    """Do the analyses that `folder` lacks, and write its report. Every rank calls this.

    The rank with site 0 gets each analysis's result, as its command's `--json` gives it.
    """
    run, asked = options or RunOptions(), read_study(study, sources)
    if folder is None and not run.dry_run:
        raise InputError("name a folder for the results with -o")
    analyses, output = asked.analyses, _Folder(Path(folder or ""))

    async def program(fed: Federation) -> list[str]:
        site = fed.site
        writes = site.index == 0 or site.own_users
        guard = Guard(study, sources, run, [each.columns for each in analyses])
        finished = output.open(guard) if writes and folder else {}
        table = _read(sources, analyses, fed)
        plans = await opening.consent_to_all(fed, analyses, table)
        digests = await opening.fingerprints(fed, analyses, plans, table)
        output.refuse_other_study(finished, digests)
        lacking = [writes and not (each.name in finished and output.holds(each)) for each in analyses]
        left = list(compress(analyses, await fed.any(opening.PROGRESS, lacking)))
        for each in left if writes else ():
            for path, kind in output.files(each).items():
                guard.in_folder(path, kind)
        await opening.check_together(fed, analyses, table, sources.simulated)
        for each in left:
            start = len(site.ledger.entries[site.index])
            with opening.within(each.name):
                copy = table.take(np.arange(len(table)))
                own = filtered(copy, each.columns, may_be_empty=True, provisional=True)
                result = await each.run(await _part_of(fed, each.name, run), own)
            if writes:
                disclosure = statement(site.ledger.entries[site.index][start:])
                output.save(each, RunResult({0: result}, {}, disclosure, names=site.names), run)
                output.note(finished := finished | {each.name: digests[each.name]})
                if not run.quiet:
                    print_notice(f"Finished {each.name}.")
        return [each.name for each in analyses if each not in left]

    outcome = run_sites(sources, program, run)
    if not outcome.leads:
        return None
    parts = [output.load(each) for each in analyses]
    said = [*outcome.disclosure, *(text for part in parts for text in part.found["disclosure"])]
    found = {
        "title": asked.title,
        "sites": outcome.sites,
        "site_names": outcome.names,
        "disclosure": gist(said),
    }
    write_page(output.path / REPORT, study_page(found, parts))
    return found | {
        "report": str(output.path / REPORT),
        "files": {each.name: list(map(str, output.files(each))) for each in analyses},
        "resumed": outcome.result,
        "analyses": {part.name: part.found for part in parts},
        "shared": outcome.shared,
    }


def _read(sources: Sources, analyses: Sequence[Analysis], fed: Federation) -> Table:
    """The site's whole table, with the spelling of all columns that any analysis may take as categories."""
    coded: list[Any] = []
    for each in analyses:
        columns, declared = each.columns, each.columns.declared
        coded += [each.by, columns.label, declared.label, columns.group, *columns.categorical]
        coded += [name for name, kind in declared.columns.items() if kind not in (None, "number")]
    whole = replace(sources, columns=replace(analyses[0].columns, where=(), missing=()))
    return read_site(
        whole, fed.site, fed.seed, [str(name) for name in dict.fromkeys(coded) if name is not None]
    )


async def _part_of(fed: Federation, name: str, run: RunOptions) -> Federation:
    """The same sites for one analysis, which has a statement and a checkpoint of its own."""
    part = Subset(fed, range(fed.site.count), ("analysis", name))
    part.door = fed.door.afresh()
    if run.checkpoint is not None:
        folder, terms = Path(run.checkpoint, f"analysis-{name}"), {"sites": fed.site.count, **vars(fed.terms)}
        Guard.run_folders(fed.site.index, None, folder)
        part.checkpoint = fed.checkpoint = own = FolderCheckpoint(folder, fed.site.index, terms)
        fed.site.on_enter = own.note_phase
        await agree_on_resume_point(part)
    return part


class _Folder:
    """A study's results, and the record of the analyses that are finished."""

    def __init__(self, path: Path) -> None:
        self.path, self._record = path, path / f"{PROGRESS}.json"

    def files(self, analysis: Analysis) -> dict[Path, str]:
        return {self.path / f"{analysis.name}{end}": kind for end, kind in _FILES[analysis.command].items()}

    def holds(self, analysis: Analysis) -> bool:
        return all(path.exists() for path in self.files(analysis))

    def open(self, guard: Guard) -> dict[str, str]:
        """The fingerprint of each analysis that an earlier sitting finished."""
        guard.in_folder(self.path / REPORT, "report")
        guard.in_folder(self._record, PROGRESS)
        return _load(self._record, PROGRESS).get("finished", {}) if self._record.exists() else {}

    def refuse_other_study(self, finished: Mapping[str, str], digests: Mapping[str, str]) -> None:
        """The limits could not be held between results that are here, and analyses that have changed."""
        if changed := [name for name, digest in finished.items() if digests.get(name) != digest]:
            raise InputError(
                f"this folder holds the results of {listing(changed)}, and since then the study file, the "
                "flags or some site's rows have changed. Restore them, or name another folder. Two runs that "
                "differ by a few rows give those rows away",
                file=self.path,
            )

    def note(self, finished: Mapping[str, str]) -> None:
        stored.save_results(self._record, _mark(PROGRESS) | {"finished": finished})

    def save(self, analysis: Analysis, outcome: RunResult[Any], run: RunOptions) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (path, kind), *tables = self.files(analysis).items()
        if kind == "model":
            return save_model(path, model_of(outcome, run, analysis.columns.where))
        found = outcome.result | {"where": list(analysis.columns.where), "disclosure": outcome.disclosure}
        stored.save_results(path, (stored.MARK if kind == stored.KIND else _mark(kind)) | found)
        for table, _ in tables:
            write_table(table, found)

    def load(self, analysis: Analysis) -> Part:
        path, kind = next(iter(self.files(analysis).items()))
        if kind == "model":
            return Part(analysis.name, analysis.title, summarise(model := load_model(path)), model)
        return Part(
            analysis.name,
            analysis.title,
            stored.load_results(path) if kind == stored.KIND else _load(path, kind),
        )


def _mark(kind: str) -> dict[str, Any]:
    return {"format": f"ppdm-{kind}", "version": VERSION}


def _load(path: Path, kind: str) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        found = None
    if not (isinstance(found, dict) and _mark(kind).items() <= found.items()):
        raise InputError("this file is damaged, or of a later ppdm. Delete it to go on without it", file=path)
    return found
