"""Training: consent, agreement on the columns, and the fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.landmarks import Gaussians
from ppdm_mpi.options import declared
from ppdm_mpi.protocols import agreement, label_types
from ppdm_mpi.protocols.label_types import LabelType
from ppdm_mpi.protocols.supervised import training
from ppdm_mpi.protocols.supervised.results import Trained
from ppdm_mpi.protocols.supervised.settings import Settings


def training_plan(settings: Settings, columns: ColumnOptions, typed_labels: bool = False) -> Plan:
    def releases(settings: Settings) -> list[Release]:
        return [*agreement.RELEASES, *label_types.RELEASES * typed_labels, *training.releases(settings)]

    return Plan(
        "train",
        releases(settings),
        {**asdict(settings), **agreement.shared_settings(columns)},
        {flags: releases(other) for flags, other in _less_revealing(settings).items()},
    )


async def train(
    fed: Federation,
    table: Table,
    columns: ColumnOptions,
    settings: Settings,
    *,
    one_source: bool = False,
    label_type: LabelType | None = None,
    mixture_for: Callable[[Schema], Gaussians] | None = None,
    everywhere: bool = False,
) -> tuple[Schema, Trained]:
    """Train on this site's table, whose memory is reused.

    `one_source` says that all sites' rows come from one file. `label_type` is that of a Python caller's
    labels. Site 0 calls `mixture_for`, if given, for the Gaussians to draw the landmarks from. With
    `everywhere`, all sites get the model, and not only site 0.
    """
    await consent(fed, training_plan(settings, columns, label_type is not None), len(table))
    fed.site.enter("agreeing on columns")
    schema, X, y = await agreement.agree(fed, table, columns, one_source=one_source, consume=True)
    del table
    assert y is not None
    if label_type:
        schema = await label_types.agree_on_label_type(
            fed, schema, label_type, bool(columns.declared.classes)
        )
    mixture = mixture_for(schema) if mixture_for and fed.site.index == 0 else None
    return schema, await training.train_classifier(
        fed, X, y, len(schema.classes), settings, mixture=mixture, overwrite=True, everywhere=everywhere
    )


def _less_revealing(settings: Settings) -> dict[str, Settings]:
    """The runs to offer when a policy refuses this one, the nearest first, by the flags that they need."""
    if settings.method != "committee":
        return {}
    options = declared(Settings)
    plain = replace(settings, **{name: each.default for name, each in options.items() if each.only_for})
    given = [
        each.flag_name for name, each in options.items() if getattr(settings, name) != getattr(plain, name)
    ]
    pooled = {"--method pooled": replace(plain, method="pooled")}
    if not given:
        return pooled
    without = f"without {' and '.join(given)}"
    return {f"the same {without}": plain, **{f"{flags} {without}": other for flags, other in pooled.items()}}
