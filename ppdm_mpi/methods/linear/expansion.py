"""From a formula's terms to the columns of a `Design`, with the federation's centres and knots.

A category is compared with its first level, unless the model lacks the term without it. A spline is the
restricted cubic one of Harrell's "Regression Modeling Strategies", with knots at quantiles. All sites learn
the moments and histograms of what is centred or has knots, and with `site` each site's rows.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.formula import SITE, Factor, Formula
from ppdm_mpi.data.matching import match_names
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear import thin
from ppdm_mpi.methods.linear.design import Column, Design, defined, evaluate, features_of, is_sound
from ppdm_mpi.numerics.arrays import Flags, Floats
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.describing.quantiles import column_quantiles

SITE_ROWS = Release("rows of each site", "For the formula's `site`, all sites learned each site's rows.")
SITE_SUMS = Release(
    "each site's part of the Newton sums",
    "The formula's `site` shows all sites each site's own means of the label and of the terms.",
    kind="unmasked",
    rows="site",
)


class Expanded(NamedTuple):
    """A factor's columns, by their names. A category's begin with its reference."""

    columns: dict[str, Any]
    #: The reference level of a category, and None for numbers.
    reference: str | None = None
    #: Of a number, its expression.
    value: Any = None


class Expansion:
    """One site's part. All sites get the same design."""

    def __init__(self, fed: Federation, data: SiteData, compared: Flags | None) -> None:
        """In a stratified model, `compared` marks the rows that have a part in the sums."""
        self.fed, self.data, self.schema, self.compared = fed, data, data.schema, compared
        self.X = data.schema.impute(data.X.copy())
        self.here = np.arange(fed.site.count) == fed.site.index
        self.factors: dict[str, Expanded] = {}
        self.shares: tuple[float, ...] = ()
        self.knots: dict[str, list[float]] = {}
        self.references: dict[str, str] = {}

    async def design(self, formula: Formula, most: int) -> Design:
        """It may have `most` columns."""
        sets = {frozenset(), *(frozenset(f.name for f in term) for term in formula.terms)}
        terms = sorted(formula.terms, key=len)
        if self.compared is not None and (absorbed := [t for t in terms if len(t) == 1 and t[0].is_site]):
            self.fed.site.announce(
                "the term 'site' needs no coefficient: each site has its own baseline hazard"
            )
            terms = [term for term in terms if term not in absorbed]
        for factor in {f.name: f for term in terms for f in term}.values():
            self.factors[factor.name] = await self._expand(factor)
        columns: list[Column] = []
        for term in terms:
            columns += self._columns([f.name for f in term], sets, most - len(columns))
        sizes = {"feature": self.X.shape[1], "site": len(self.shares)}
        if not all(is_sound(column.expression, sizes) for column in columns):
            raise FederationError("--formula: a term is nested too deeply, or holds too large a number")
        by_site = [":".join(f.name for f in term) for term in terms if any(f.is_site for f in term)]
        # A site's level lies at that site alone, so its rows must bear the sums of all the other columns.
        others = sum(column.term not in by_site for column in columns)
        for term in terms:
            await self._check_cells(term, others if any(f.is_site for f in term) else 1)
        if self.fed.site.count > 1 and by_site:
            self.fed.record(SITE_SUMS)
        return Design(tuple(columns), self.shares)

    def _columns(self, names: list[str], terms: set[frozenset[str]], room: int) -> list[Column]:
        parts = []
        for name in names:
            columns, reference, _ = self.factors[name]
            is_compared = reference is not None and frozenset(names) - {name} in terms
            parts.append(list(columns.items())[is_compared:])
            self.references |= {name: str(reference)} if is_compared else {}
        if math.prod(map(len, parts)) > room:
            raise FederationError(
                f"with the term {quote(':'.join(names))}, the formula has too many coefficients for the rows "
                "that a site could isolate. Use fewer terms, or add --allow-row-sharing if that is permitted"
            )
        found = [
            Column(":".join(dict(each)), ":".join(names), reduce(_times, dict(each).values()))
            for each in product(*parts)
        ]
        # Cells that cover all rows would add up to the intercept.
        factors = [self.factors[name] for name in names]
        cover = all(
            f.reference is not None and len(p) == len(f.columns) for f, p in zip(factors, parts, strict=True)
        )
        return found[cover:]

    async def _expand(self, factor: Factor) -> Expanded:
        name, (kind, argument, *more) = factor
        column = argument if kind == "column" else argument[1] if kind == "C" else None
        if column is not None and (levels := await self._levels(column)):
            return _category(name, levels, more[0] if more else None)
        if kind != "ns":
            value = await self._resolve(name, factor.tree)
            return Expanded({name: value}, value=value)
        value, knots = await self._resolve(name, argument), more[0]
        self.knots[name] = (
            list(knots) if isinstance(knots, tuple) else await self._knots(name, value, knots + 1)
        )
        return Expanded(
            {f"{name}[{k}]": e for k, e in enumerate(_spline(value, self.knots[name]), 1)}, value=value
        )

    def _place(self, name: str) -> int | None:
        """A column's place in the schema, or None for the site."""
        place = match_names([column.name for column in self.schema.columns], [name]).get(name)
        if place is None and name != SITE:
            raise FederationError(
                f"--formula cannot use the column {quote(name)}, which was left out, or holds dates or too "
                "many levels. Give a date as a number, such as its year"
            )
        return place

    async def _levels(self, name: str) -> dict[str, Any]:
        """Each level's indicator. A number has none."""
        if (place := self._place(name)) is None:
            rows = await self.fed.sum_counts(SITE_ROWS, len(self.X) * self.here)
            self.shares, names = tuple((rows / rows.sum()).tolist()), self.fed.site.names or range(len(rows))
            return {str(names[s]): ["site", s] for s in np.flatnonzero(rows).tolist()}
        if (categories := self.schema.columns[place].categories) is None:
            return {}
        ones: list[Any] = [["feature", j] for j in np.flatnonzero(self.schema.variables == place).tolist()]
        return dict(
            zip(categories.levels, ones if len(ones) > 1 else [["-", 1.0, *ones], *ones], strict=True)
        )

    async def _resolve(self, name: str, tree: Any) -> Any:
        """The expression of a number."""
        if isinstance(tree, float):
            return tree
        if tree[0] == "column":
            if (place := self._place(tree[1])) is None or self.schema.columns[place].categories:
                raise FederationError(
                    f"--formula: {quote(name)} needs numbers, and {quote(tree[1])} is a category"
                )
            return ["feature", int(np.argmax(self.schema.variables == place))]
        parts = [await self._resolve(name, part) for part in tree[1:]]
        if tree[0] not in ("center", "scale"):
            return [tree[0], *parts]
        _, found = await self._described(name, parts[0])
        centred, rows = ["-", parts[0], float(found.mean[0])], int(found.count[0])
        deviation = float(found.std[0]) * math.sqrt(rows / max(rows - 1, 1))
        return centred if tree[0] == "center" else ["/", centred, deviation or 1.0]

    def _values(self, expression: Any) -> Floats:
        """In this site's rows, with NaN where a feature of it is missing."""
        gaps = np.isnan(self.data.X[:, sorted(features_of(expression))]).any(axis=1)
        return np.where(gaps, np.nan, evaluate(expression, self.X, self.here))

    async def _described(self, name: str, expression: Any) -> tuple[Floats, Moments]:
        assert self.data.origin is not None
        defined(name, evaluate(expression, self.X, self.here), self.data.origin.error)
        values = self._values(expression)[:, None]
        await thin.refuse_lone_values(self.fed, values, [name])
        return values, await column_moments(self.fed, values)

    async def _knots(self, name: str, expression: Any, count: int) -> list[float]:
        values, found = await self._described(name, expression)
        fewest = limits.fewest_rows(self.fed)
        outer = min(max(0.1 if count == 3 else 0.05, fewest / max(int(found.count[0]), 1)), 0.25)
        knots = (
            await column_quantiles(self.fed, values, found, np.linspace(outer, 1 - outer, count).tolist())
        )[0]
        if not (np.diff(knots) > 0).all():
            raise FederationError(
                f"--formula: {quote(name)} has too few different values or rows for {count} knots. Lower its "
                "df, or give knots=[...]"
            )
        return list(knots.tolist())

    async def _check_cells(self, term: tuple[Factor, ...], sums: int) -> None:
        """A number counts as a category if the model has columns enough to tell all its values apart."""
        if not self.fed.limited or (
            len(term) == 1 and term[0].tree[0] in ("column", "C") and not term[0].is_site
        ):
            return
        factors = [self.factors[f.name] for f in term]
        numbers = [f for f in factors if f.reference is None]
        widths = Counter(
            frozenset(features_of(f.value)) for f in self.factors.values() if f.value for _ in f.columns
        )
        values = [np.unique(self._values(f.value)) for f in numbers]
        limit = [widths[frozenset(features_of(f.value))] + len(term) for f in numbers]
        is_varied = await self.fed.any(
            limits.SMALL_GROUPS, np.greater([np.isfinite(v).sum() for v in values], limit)
        )
        varied = [f for f, marked in zip(numbers, is_varied, strict=True) if marked]
        discrete = [
            e for f in factors if f not in varied for e in ([f.value] if f.value else f.columns.values())
        ]
        X = self.X if self.compared is None else self.X[self.compared]
        await thin.refuse_thin_cells(
            self.fed,
            ":".join(f.name for f in term),
            [evaluate(each, X, self.here) for each in discrete],
            max(sums, bool(varied) + math.prod(len(f.columns) for f in varied)),
        )


def _category(name: str, levels: dict[str, Any], reference: str | None) -> Expanded:
    first = next(iter(levels)) if reference is None else reference
    if first not in levels:
        raise FederationError(f"--formula: {quote(name)} has no level {quote(first)}, only {listing(levels)}")
    return Expanded({f"{name}={level}": levels[level] for level in (first, *levels)}, first)


def _times(left: Any, right: Any) -> Any:
    return ["*", left, right]


def _spline(x: Any, knots: list[float]) -> list[Any]:
    """x itself, and a cubic for each knot but the last two. All are straight beyond the outer knots."""

    def cube(knot: float, factor: float) -> Any:
        return ["*", factor / (knots[-1] - knots[0]) ** 2, ["**", ["max", ["-", x, knot], 0.0], 3.0]]

    *inner, before, last = knots
    tails = [
        ["+", cube(before, (k - last) / (last - before)), cube(last, (before - k) / (last - before))]
        for k in inner
    ]
    return [x, *(["+", cube(knot, 1.0), tail] for knot, tail in zip(inner, tails, strict=True))]
