"""LIBSVM's sparse text, `label index:value ...`, parsed by scikit-learn a block at a time."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from ppdm_mpi.data.header import TARGET, Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.readers.bytestream import Block
from ppdm_mpi.data.table import Table, row_batches
from ppdm_mpi.data.text_cells import decode
from ppdm_mpi.errors import InputError


def read_libsvm(file: str, blocks: Iterator[Block]) -> Iterator[Table]:
    for block in blocks:
        lines, codes, entries = [], [], []
        labels: dict[str, int] = {}
        for line, text in enumerate(block.data.split(b"\n"), block.line):
            if parts := text.partition(b"#")[0].split(None, 1):
                if b":" in parts[0]:
                    raise InputError("this LIBSVM row has no label", file=file, line=line)
                lines.append(line)
                codes.append(labels.setdefault(parts[0].decode(), len(labels)))
                # Labels are read apart, since scikit-learn takes only numbers.
                entries.append(b" ".join([b"0", *parts[1:]]))
        if not lines:
            continue
        X = _parse(file, entries, lines)
        first, last = int(X.indices.min(initial=1)), int(X.indices.max(initial=0))
        check_size(0, last, file)
        header = Header(
            (*map(str, range(first, last + 1)), TARGET), named=False, has_target=True, sparse=True
        )
        y, *spelled = decode(np.array(codes, dtype=np.int32), list(labels), None)
        width = len(header.names)
        for rows in row_batches(len(lines), width):
            numbers = np.column_stack([X[rows].toarray()[:, first : last + 1], y[rows]])
            words, spellings = ({width - 1: cells.take(rows)} if cells else {} for cells in spelled)
            yield Table(header, numbers, words, file, np.array(lines[rows]), block.notes, spellings=spellings)


def _parse(file: str, entries: list[bytes], lines: list[int]) -> Any:
    """The rows as a sparse matrix. After a failure, halving finds the line."""
    try:
        return load_svmlight_file(io.BytesIO(b"\n".join(entries)), zero_based=True)[0]
    except (ValueError, OverflowError, IndexError) as error:
        if half := len(lines) // 2:
            _parse(file, entries[:half], lines[:half])
            _parse(file, entries[half:], lines[half:])
        cause = f"expected a label and then index:value pairs with rising indices ({error})"
        raise InputError(cause, file=file, line=lines[0]) from None
