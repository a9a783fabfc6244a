"""Training: consent, agreement on the columns, and the fit."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel import learner, width
from ppdm_mpi.methods.kernel.problem import Trained
from ppdm_mpi.methods.linear import fitting as linear
from ppdm_mpi.methods.private.method import train_private
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.options import declared
from ppdm_mpi.privacy.refusals import refusal
from ppdm_mpi.study import largest_alone
from ppdm_mpi.study.agreement import label_types, negotiation
from ppdm_mpi.study.agreement.label_types import LabelType
from ppdm_mpi.study.checks import suspicions
from ppdm_mpi.study.settings import Settings

#: With so many features a kernel does nearly as well as with any number.
ENOUGH_FEATURES = 200


class Method(NamedTuple):
    """A way to train other than with a kernel: all that it may release, and its protocol."""

    releases: Callable[[Settings], Sequence[Release]]
    #: It gets this site's rows with NaN for the gaps.
    train: Callable[[Federation, SiteData, Settings], Awaitable[Trained]]


#: By the value of `--method`. The committee and pooled ridge share `training`.
OTHER_METHODS: dict[str, Method] = {"linear": Method(linear.releases, linear.train_linear)}


def training_plan(settings: Settings, columns: ColumnOptions, typed_labels: bool = False) -> Plan:
    def releases(settings: Settings) -> list[Release]:
        of_method = OTHER_METHODS.get(settings.method, learner).releases(settings)
        return [
            *negotiation.RELEASES,
            *label_types.RELEASES * typed_labels,
            *suspicions.RELEASES,
            *largest_alone.RELEASES,
            *of_method,
        ]

    return Plan(
        "train",
        releases(settings),
        {**asdict(settings), **negotiation.shared_settings(columns)},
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
    check_data: bool = True,
) -> tuple[Schema, Trained]:
    """Train on this site's table, whose memory is reused.

    `one_source` says that all sites' rows come from one file. `label_type` is that of a Python caller's
    labels. Site 0 calls `mixture_for`, if given, for the Gaussians to draw the landmarks from. With
    `everywhere`, all sites get the model, and not only site 0. `check_data` warns of suspect data first.
    """
    _check_row_sharing(settings, fed.terms.allow_row_sharing)
    if settings.epsilon is not None:
        if classes := columns.declared.classes:
            settings.positive_among(classes.levels)  # before any budget is spent
        schema, trained = await train_private(
            fed, table, columns, settings, label_type, mixture_for is not None
        )
        return schema, _for_event(trained, settings, schema.classes)
    columns = replace(columns, task=settings.task)
    if settings.method not in OTHER_METHODS and settings.kernel is None:
        settings = replace(settings, **fed.checkpoint.implied())
    await consent(fed, training_plan(settings, columns, label_type is not None), len(table))
    columns_used = len(table.header.names) - len(columns.drop)
    if settings.method == "linear":
        linear.refuse_too_many(columns_used - (columns.group is not None))
    elif settings.family == "laplace":
        await width.refuse_hopeless_width(fed, len(table), columns_used)
    fed.site.enter("agreeing on columns")
    data = await negotiation.agree(
        fed,
        table,
        columns,
        impute=False,
        one_source=one_source,
        consume=True,
        for_kernel=settings.method != "linear",
    )
    del table
    schema, X, y = data
    assert y is not None
    if label_type:
        schema = await label_types.agree_on_label_type(
            fed, schema, label_type, bool(columns.declared.classes)
        )
    coded = settings.for_codes(schema.classes)
    if check_data:
        schema = replace(schema, warnings=await suspicions.vet(fed, data, columns))
    fit = partial(_fit, data=data, settings=coded, mixture_for=mixture_for, everywhere=everywhere)
    features = 1 + X.shape[1] if settings.method == "linear" else ENOUGH_FEATURES
    if (largest := await largest_alone.find_largest(fed, len(y), features)) is None:
        return schema, _for_event(await fit(fed), settings, schema.classes)
    alone = partial(fit, data=replace(data, moments=None))
    trained = await largest_alone.train_alone(fed, largest, len(y), schema, alone)
    return schema, _for_event(trained, settings, schema.classes)


async def _fit(
    fed: Federation,
    data: SiteData,
    settings: Settings,
    mixture_for: Callable[[Schema], Gaussians] | None,
    everywhere: bool,
) -> Trained:
    if method := OTHER_METHODS.get(settings.method):
        return await method.train(fed, data, settings)
    (schema, X, y), moments = data, data.moments
    if settings.family == "gaussian":
        schema.impute(X)
        moments = None  # filling the gaps has changed them
    return await learner.train_kernel_model(
        fed,
        X,
        y,
        len(schema.classes),
        settings,
        groups=data.groups,
        names=schema.features,
        sources=schema.sources,
        moments=moments,
        mixture=mixture_for(schema) if mixture_for and fed.site.index == 0 else None,
        overwrite=True,
        everywhere=everywhere,
    )


def _check_row_sharing(settings: Settings, allowed: bool) -> None:
    if allowed and settings.epsilon is not None:
        raise refusal("--allow-row-sharing", "no row may be shared")
    if settings.exact and not allowed:
        raise FederationError(
            "--modules exact sends every site's training rows to every other site, and stores them in "
            "the model. Add --allow-row-sharing if that is permitted, or use --modules basis"
        )


def _for_event(trained: Trained, asked: Settings, classes: Sequence[str]) -> Trained:
    """The result with the event's name in its settings, and with any log-odds turned to be the event's."""
    event = asked.positive_among(classes)
    if event is None or (asked.positive is None and asked.threshold is None):
        return trained
    predictor = trained.predictor and trained.predictor.for_event(event)
    return replace(trained, classifier=predictor, settings=replace(trained.settings, positive=classes[event]))


def _less_revealing(settings: Settings) -> dict[str, Settings]:
    """The runs to offer when a policy refuses this one, the nearest first, by the flags that they need."""
    if settings.method != "committee":
        return {}
    options = declared(Settings)
    of_committees = [name for name, each in options.items() if each.only_for == ("committee",)]
    plain = replace(settings, **{name: options[name].default for name in of_committees})
    given = [
        each.flag_name for name, each in options.items() if getattr(settings, name) != getattr(plain, name)
    ]
    pooled = {"--method pooled": replace(plain, method="pooled")}
    if not given:
        return pooled
    without = f"without {' and '.join(given)}"
    return {f"the same {without}": plain, **{f"{flags} {without}": other for flags, other in pooled.items()}}
