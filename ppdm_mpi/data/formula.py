"""Reading a model's formula, such as `y ~ age * sex + log(chol)`, into plain data. Nothing in it is ever run.

Formulaic expands the formula's operators into terms, which are products of factors. Python's own parser gives
each factor's syntax, of which only what is listed here is taken. A factor becomes a tree: a number,
["column", name], or [function or operator, *arguments].
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.errors import FederationError

#: The name of the site as a category, unless a column has it.
SITE = "site"
#: Of one number each. The last two take their mean and deviation from the federation.
FUNCTIONS = ("log", "log2", "log10", "log1p", "sqrt", "abs", "center", "scale")
#: A higher power leaves little but the most extreme row in a sum.
HIGHEST_POWER = 4
MOST_KNOTS = 11
_LONGEST = 20_000

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_TEXT = r"""'[^']*'|"[^"]*\""""
#: Text, or a column's name: in backticks, or a word that is neither a function nor a keyword argument.
_NAME = re.compile(rf"{_TEXT}|`(?P<quoted>[^`]+)`|(?<![\w.])(?P<plain>[^\W\d][\w.]*)(?![\w.]|\s*\(|\s*=[^=])")
#: Either would expand into more terms than any model has.
_EXPLOSIVE = re.compile(r"(\*[^+*]+){10}|\*\*[\s(]*0*([5-9]|[1-9]\d)")
_USAGE = {
    "C": 'C(COLUMN) or C(COLUMN, ref="LEVEL")',
    "ns": f"ns(x, df=2 to {MOST_KNOTS - 1}), or ns(x, knots=[three or more rising numbers])",
}


class Factor(NamedTuple):
    #: As it was written.
    name: str
    #: At the top, it may also be ["C", column, reference level] or ["ns", tree, columns or knots].
    tree: Any

    @property
    def is_site(self) -> bool:
        return ["column", SITE] in (self.tree, self.tree[0] == "C" and self.tree[1])


class Formula(NamedTuple):
    label: str | None
    #: From Surv(time, label).
    time: str | None
    terms: list[tuple[Factor, ...]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for f in term for name in columns_of(f.tree)))

    @property
    def categories(self) -> list[str]:
        return [f.tree[1][1] for term in self.terms for f in term if f.tree[0] == "C"]


def columns_of(tree: Any) -> Iterator[str]:
    if isinstance(tree, list) and tree[0] == "column":
        yield tree[1]
    elif isinstance(tree, list):
        yield from (name for part in tree[1:] for name in columns_of(part))


@functools.lru_cache(maxsize=8)
def parse(text: str, available: tuple[str, ...] = ()) -> Formula:
    """A dot in the formula stands for the `available` columns."""
    try:
        return _Reader(text, available).formula()
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise _refusal(
            "it cannot be read. Put a column's name in `backticks` if it is not one word"
        ) from None


def _refusal(cause: str) -> FederationError:
    return FederationError(f"--formula: {cause}")


class _Reader:
    """Each column's name gives way to a symbol, since Python would not take `ph.ecog` or `class` as one."""

    def __init__(self, text: str, available: tuple[str, ...]) -> None:
        self.symbols = {name: f"_{place}_" for place, name in enumerate(available)}
        self.available = list(self.symbols.values())
        self.text = _NAME.sub(self._symbol, text)
        self.names = {symbol: name for name, symbol in self.symbols.items()}

    def _symbol(self, found: re.Match[str]) -> str:
        name = found["quoted"] or found["plain"]
        return self.symbols.setdefault(name, f"_{len(self.symbols)}_") if name else found[0]

    def formula(self) -> Formula:
        try:
            from formulaic.errors import FormulaicError
            from formulaic.parser import DefaultFormulaParser
        except ImportError:
            raise _refusal("it needs the `formula` extra: run `pip install formulaic`") from None
        text = re.sub(rf"({_TEXT})|\^", lambda found: found[1] or "**", self.text)
        if len(text) > _LONGEST or _EXPLOSIVE.search(text):
            raise _refusal(f"it is too long, or has a power above {HIGHEST_POWER}")
        parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)
        try:
            parsed = parser.get_terms(text, context={"__formulaic_variables_available__": self.available})
        except FormulaicError as error:
            raise _refusal(self._with_names(str(error).partition("\n")[0].rstrip("."))) from None
        left, right = (parsed["lhs"], parsed["rhs"]) if "lhs" in parsed else ((), parsed.root)
        terms = [[factor.expr for factor in term.factors] for term in right]
        if ["1"] not in terms:
            raise _refusal("a model cannot go without its intercept")
        factors = [tuple(map(self._factor, term)) for term in terms if term != ["1"]]
        return Formula(*self._outcome([factor.expr for term in left for factor in term.factors]), factors)

    def _outcome(self, left: list[str]) -> tuple[str | None, str | None]:
        if not left:
            return None, None
        found = re.fullmatch(r"Surv\((_\d+_), (_\d+_)\)|(_\d+_)", " ".join(left))
        if not found:
            raise _refusal("left of ~ stands the label's column, or Surv(TIME, LABEL)")
        return self.names[found[2] or found[3]], self.names.get(found[1])

    def _with_names(self, text: str) -> str:
        return re.sub(r"\b_\d+_\b", lambda found: self.names.get(found[0], found[0]), text)

    def _factor(self, code: str) -> Factor:
        spaced = r"\s*".join(map(re.escape, code.replace(" ", ""))).replace(r"\*\s*\*", r"(?:\*\*|\^)")
        written = re.search(spaced.replace("'", "['\"]"), self.text)
        name, node = self._with_names(written[0] if written else code), ast.parse(code, mode="eval").body
        if isinstance(node, ast.Call) and (function := ast.unparse(node.func)) in _USAGE:
            if not (tree := self._expansion(function, node)):
                raise _refusal(f"write {_USAGE[function]}, not {quote(name)}")
        elif not any(columns_of(tree := self._tree(node))):
            raise _refusal(f"{quote(name)} names no column")
        return Factor(name, tree)

    def _expansion(self, function: str, call: ast.Call) -> list[Any] | None:
        """A category or a spline. None if its arguments are wrong."""
        given = [*((None, each) for each in call.args[1:]), *((k.arg, k.value) for k in call.keywords)]
        if not call.args or len(given) > 1 or not any(columns_of(argument := self._tree(call.args[0]))):
            return None
        try:
            key, value = (given[0][0], ast.literal_eval(given[0][1])) if given else (None, None)
        except (ValueError, TypeError):
            return None
        if function == "C":
            sound = argument[0] == "column" and key in (None, "ref") and isinstance(value, str | int | None)
            return ["C", argument, None if value is None else str(value)] if sound else None
        if key == "knots":
            if not (isinstance(value, list) and all(isinstance(knot, int | float) for knot in value)):
                return None
            rising = 3 <= len(value) <= MOST_KNOTS and sorted(set(value)) == value
            return ["ns", argument, tuple(map(float, value))] if rising else None
        value = 3 if value is None else value
        return ["ns", argument, int(value)] if key in (None, "df") and value in range(2, MOST_KNOTS) else None

    def _tree(self, node: ast.AST) -> Any:
        match node:
            case ast.Name(id=symbol) if symbol in self.names:
                return ["column", self.names[symbol]]
            case ast.Constant(value=int(number) | float(number)):
                return float(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -tree if isinstance(tree := self._tree(operand), float) else ["-", 0.0, tree]
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                second = self._tree(right)
                if isinstance(op, ast.Pow) and not (
                    isinstance(second, float) and abs(second) <= HIGHEST_POWER
                ):
                    raise _refusal(f"a power must be a number from -{HIGHEST_POWER} to {HIGHEST_POWER}")
                return [_OPERATORS[type(op)], self._tree(left), second]
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                if type(comparison) in _COMPARISONS:
                    return [_COMPARISONS[type(comparison)], self._tree(left), self._tree(right)]
            case ast.Call(func=ast.Name(id=name), args=[only], keywords=[]) if name in ("I", *FUNCTIONS):
                return self._tree(only) if name == "I" else [name, self._tree(only)]
            case ast.Call(func=called) if (name := ast.unparse(called)) not in ("I", *FUNCTIONS, *_USAGE):
                hint = "; use --task count with --exposure" if name == "offset" else ""
                known = listing([*FUNCTIONS, *_USAGE, "I"], 20)
                raise _refusal(f"there is no function {quote(self._with_names(name))}, only {known}{hint}")
        raise _refusal(f"{quote(self._with_names(ast.unparse(node)))} is not allowed in this place")
