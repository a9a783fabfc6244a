"""The analyses that a study file can list. Each is a command, whose declared options are its keys."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.releases import Plan
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.options import Switch, declared, option
from ppdm_mpi.registry import METHODS
from ppdm_mpi.study.describing.groups import Grouping
from ppdm_mpi.study.describing.stats import Description, describe
from ppdm_mpi.study.evaluation.options import Measuring
from ppdm_mpi.study.settings import Settings
from ppdm_mpi.study.training import train, training_plan
from ppdm_mpi.study.validation.folding import SITES, Folding
from ppdm_mpi.study.validation.validate import Study, validate

T = TypeVar("T")


class Analysis(ABC):
    """`values` are those of its options, by field name. `one_source` says that one file is split."""

    command: ClassVar[str]
    #: The classes that declare its options.
    options: ClassVar[Sequence[Any]]
    #: Whether it sums products of the columns, as every model does.
    fits: ClassVar[bool] = False

    columns: ColumnOptions
    labelled = True
    #: The column whose values it sums apart.
    by: str | None = None
    #: Whether it shows each site's own totals.
    site_by_site = False

    def __init__(self, name: str, title: str | None, values: Mapping[str, Any], one_source: bool) -> None:
        self.name, self.title, self._values, self._one_source = name, title, values, one_source

    def _given(self, options: type[T]) -> T:
        return options(**{name: self._values[name] for name in declared(options) if name in self._values})

    @abstractmethod
    def plan(self, fed: Federation) -> Plan:
        """Raises InputError if it could not run among these sites."""

    @abstractmethod
    async def run(self, fed: Federation, table: Table) -> Any:
        """The result of the command's program, which may reuse the table's memory."""


@dataclass(frozen=True)
class _Describing(Grouping):
    no_label: bool = option(False, "Read the files without a label", Switch())


class Stats(Analysis):
    command, options = "stats", (ColumnOptions, _Describing)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        own = self._given(_Describing)
        self._asked = Description(self._given(ColumnOptions), not own.no_label, own.by, self._one_source)
        self.columns, self.labelled, self.by = self._asked.columns, self._asked.labelled, own.by

    def plan(self, fed: Federation) -> Plan:
        return self._asked.plan(fed.limited)

    async def run(self, fed: Federation, table: Table) -> dict[str, Any]:
        return await describe(fed, table, self._asked)


class Train(Analysis):
    command, fits = "train", True
    options: ClassVar[Sequence[Any]] = (ColumnOptions, Settings)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.settings = self._given(Settings).as_given(self._values)
        self.columns = self.settings.reading(self._given(ColumnOptions))
        if self.settings.epsilon is not None:
            raise InputError("epsilon gives no guarantee beside exact analyses; use `ppdm train --epsilon`")

    def plan(self, fed: Federation) -> Plan:
        METHODS[self.settings.method].check(self.settings, fed.terms.allow_row_sharing, False)
        return training_plan(self.settings, self.columns)

    async def run(self, fed: Federation, table: Table) -> Any:
        own_users, one_source = fed.site.own_users, self._one_source
        return await train(
            fed, table, self.columns, self.settings, one_source=one_source, everywhere=own_users
        )


class Validate(Train):
    command, options = "validate", (*Train.options, Folding, Measuring)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        folding, measuring = self._given(Folding), self._given(Measuring)
        self._study = Study(self.columns, self.settings, folding, measuring, self._one_source)
        self.site_by_site = folding.folds == SITES

    def plan(self, fed: Federation) -> Plan:
        super().plan(fed)
        self._study.folding.check(fed)
        return self._study.plan()

    async def run(self, fed: Federation, table: Table) -> dict[str, Any]:
        return await validate(fed, table, self._study)


COMMANDS: dict[str, type[Analysis]] = {kind.command: kind for kind in (Stats, Train, Validate)}
