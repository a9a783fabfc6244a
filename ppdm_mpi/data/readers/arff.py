"""Weka's ARFF, dense or sparse. Its rows are rewritten as CSV, line for line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.readers.bytestream import Block
from ppdm_mpi.data.readers.delimited import read_delimited
from ppdm_mpi.data.readers.layout import Layout
from ppdm_mpi.data.readers.request import Request
from ppdm_mpi.data.readers.sniffing import Dialect
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"""\s*({_QUOTED}|(?!['"\s])[^,%]*)\s*(,|%.*|$)""")
_ENTRY = re.compile(rf"""\s*(\d{{1,9}})\s+({_QUOTED}|(?!['"\s])[^,}}]*)\s*(,|\}}\s*(%.*)?$)""")
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|,|[^\s,%]+""")
_WEIGHT = re.compile(r"(?<=\S)(?:\s*,\s*|\s+)\{\s*[-+.\deE]+\s*\}\s*(%.*)?$")
_NUMERIC = ("numeric", "real", "integer")


def read_arff(file: str, blocks: Iterator[Block], request: Request) -> Iterator[Table]:
    attributes, rest = _read_header(file, blocks)
    width = len(attributes)
    check_size(0, width, file)
    header = Header.of((name for name, _ in attributes), file)
    worded = {j for j, (_, kind) in enumerate(attributes) if not kind.lower().startswith(_NUMERIC)}
    layout = Layout(header, width, list(range(width)), worded, set(), rest.line, [], ())
    # What a sparse row leaves out is zero, which for a nominal attribute means its first value.
    zeros = [next(iter(_dense(kind[1:].rpartition("}")[0]) or ()), "0") for _, kind in attributes]
    rewritten = (_as_csv(file, block, zeros) for block in chain([rest], blocks))
    return read_delimited(file, rewritten, Dialect(",", ".", layout), request)


def _read_header(file: str, blocks: Iterator[Block]) -> tuple[list[tuple[str, str]], Block]:
    """Each attribute's name and type, and what follows @data in its block."""
    attributes: list[tuple[str, str]] = []
    for block in blocks:
        for line, text in enumerate(map(str.strip, block.data.decode().split("\n")), block.line):
            if text.lower().startswith("@data") and attributes:
                return attributes, block.from_line(line + 1)
            if (found := _ATTRIBUTE.fullmatch(text)) and not found[2].lower().startswith("relational"):
                attributes.append((_unquoted(found[1]), found[2]))
            elif text and not text.lower().startswith(("%", "@relation")):
                cause = "expected @attribute with a name and a type other than relational, and then @data"
                raise InputError(cause, file=file, line=line)
    raise InputError("the ARFF header is not followed by @data", file=file)


def _as_csv(file: str, block: Block, zeros: Sequence[str]) -> Block:
    plain = not any(mark in block.data for mark in b"'\"%{\t")
    if plain and (b" " not in block.data or b"," in block.data):
        return block
    rows, notes = [], block.notes
    for line, text in enumerate(map(str.strip, block.data.decode().split("\n")), block.line):
        if (
            "}" in text
            and not text.startswith("%")
            and (weight := _WEIGHT.search(text, max(len(text) - 500, 0)))
        ):
            text, notes = text[: weight.start()], (*block.notes, "the rows' weights are ignored")
        cells = _sparse(text, zeros) if text.startswith("{") else _dense(text)
        if not text.startswith(("{", "%")) and text and (cells is None or len(cells) < len(zeros)):
            cells = _spaced(text, len(zeros)) or cells
        if cells is None:
            raise InputError("this is not a row of ARFF; check its quotes and indices", file=file, line=line)
        rows.append(",".join('"' + c.replace('"', '""') + '"' if "," in c or '"' in c else c for c in cells))
    return block._replace(data="\n".join(rows).encode(), notes=notes)


def _spaced(text: str, width: int) -> list[str] | None:
    """The cells of a row in which tabs or spaces stand for commas, if it has `width` of them."""
    tokens = [token for token in _TOKEN.findall(text) if token != "," and not token.startswith("%")]
    unclosed = any(token.startswith(("'", '"')) and not re.fullmatch(_QUOTED, token) for token in tokens)
    return None if unclosed or len(tokens) != width else list(map(_unquoted, tokens))


def _dense(text: str) -> list[str] | None:
    cells, at = [], 0
    while text and (found := _CELL.match(text, at)):
        cells.append(_unquoted(found[1].strip()))
        if found[2] != ",":
            return cells
        at = found.end()
    return None if text else []


def _sparse(text: str, zeros: Sequence[str]) -> list[str] | None:
    cells, at = list(zeros), 1
    while (found := _ENTRY.match(text, at)) and int(found[1]) < len(cells):
        cells[int(found[1])] = _unquoted(found[2].strip())
        if found[3] != ",":
            return cells
        at = found.end()
    return cells if text[1:].strip() == "}" else None


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith(("'", '"')) else text
