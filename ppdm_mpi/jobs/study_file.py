"""Reads the study file of `ppdm run`. docs/study.md describes it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.options import READING, ColumnOptions
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.options import Option, Switch, Text, changed, declared
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.sitting.analyses import COMMANDS, Analysis
from ppdm_mpi.study.sitting.opening import within

VERSION = 1
#: No analysis may be called so, since its files take its name.
PROGRESS = "progress"

_NAME = re.compile(r"\w[\w.-]{0,49}")


@dataclass(frozen=True)
class StudyFile:
    title: str
    analyses: list[Analysis]


def read_study(path: PathLike, sources: Sources) -> StudyFile:
    """A key at the top applies to every analysis that takes it, and so do the flags in `sources`."""
    try:
        return _study(tomli.loads(Path(path).read_text("utf-8-sig")), Path(path), sources)
    except OSError as error:
        raise InputError(f"cannot read the study file: {error.strerror}", file=path) from None
    except (tomli.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the study file is not TOML: {error}", file=path) from None
    except InputError as error:
        raise InputError(error.cause, file=error.file or path, line=error.line) from None


def _study(given: dict[str, Any], path: Path, sources: Sources) -> StudyFile:
    if (version := given.pop("version", VERSION)) != VERSION:
        raise InputError(f"the study file has version {version!r}, and this ppdm reads {VERSION}")
    title, listed = str(given.pop("title", path.stem)), given.pop("analysis", None)
    if not (listed and isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
        raise InputError('list the analyses, each under [[analysis]] and with a line like command = "stats"')
    keys = _keys(options for kind in COMMANDS.values() for options in kind.options)
    common = _merged(_values(given, keys, path), changed(sources.columns))
    analyses: dict[str, Analysis] = {}
    for number, entry in enumerate(listed, 1):
        command = entry.pop("command", None)
        if not isinstance(command, str) or command not in COMMANDS:
            raise InputError(f"analysis {number} needs a command, which is one of {listing(COMMANDS)}")
        name, heading = str(entry.pop("name", f"{command}-{number}")), entry.pop("title", None)
        if not _NAME.fullmatch(name) or name.casefold() in (PROGRESS, *analyses):
            raise InputError(
                f"analysis {number} cannot be called {quote(name)}: it needs a name of its own, fit for a "
                "file"
            )
        with within(name):
            own = _values(entry, _keys(COMMANDS[command].options), path)
            _refuse_own_reading(own)
            analysis = COMMANDS[command](
                name, heading and str(heading), _merged(common, own), sources.simulated
            )
            analysis.columns.declared  # noqa: B018 - reads the schema file
        analyses[name.casefold()] = analysis
    return StudyFile(title, list(analyses.values()))


def _keys(classes: Iterable[Any]) -> dict[str, Option]:
    """The options of these classes, by their flags without the dashes in front."""
    return {option.flag_name[2:]: option for options in classes for option in declared(options).values()}


def _values(given: Mapping[str, Any], keys: Mapping[str, Option], path: Path) -> dict[str, Any]:
    """The values by the names of their fields."""
    values: dict[str, Any] = {}
    for typed, value in given.items():
        key = typed.replace("_", "-")
        if key not in keys and key.removeprefix("no-") in keys and isinstance(value, bool):
            key, value = key.removeprefix("no-"), not value
        if key in _keys([RunOptions]):
            raise InputError(f"{key} is no key of a study file; give --{key} to the command")
        if key not in keys:
            close = difflib.get_close_matches(key, keys, n=1)
            hint = f"did you mean {quote(close[0])}?" if close else "the keys are its command's flags"
            raise InputError(f"there is no key {quote(typed)}; {hint}")
        option = keys[key]
        if option.name == "schema" and isinstance(value, str | dict):
            values["schema"] = str(path.parent / value) if isinstance(value, str) else value
            continue
        items = value if option.repeatable and isinstance(value, list) else [value]
        if not all(isinstance(item, str | int | float) for item in items):
            raise InputError(f"{key} takes a word or a number" + ", or a list of them" * option.repeatable)
        if isinstance(option.values, Text) or (
            isinstance(value, bool) and not isinstance(option.values, Switch)
        ):
            items = list(map(str, items))
        values[option.name] = tuple(items) if option.repeatable else items[0]
    return values


def _merged(general: Mapping[str, Any], special: Mapping[str, Any]) -> dict[str, Any]:
    """Repeatable options add up, and otherwise the special value wins."""
    lists = {
        name: general[name] + own for name, own in special.items() if isinstance(general.get(name), tuple)
    }
    return {**general, **special, **lists}


def _refuse_own_reading(values: Mapping[str, Any]) -> None:
    for name, option in declared(ColumnOptions).items():
        if name in values and name != "missing" and (option.section == READING or name == "accept"):
            raise InputError(f"each file is read once, so {option.flag_name[2:]} belongs at the top")
