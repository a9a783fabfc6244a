"""Reading a file of any supported format, which is known by its first bytes and not by its name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from ppdm_mpi.data import missing
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import bytestream
from ppdm_mpi.data.readers.joining import concatenate
from ppdm_mpi.data.readers.request import Keep, Request
from ppdm_mpi.data.readers.statistical import read_statistical, statistical_format
from ppdm_mpi.data.readers.totals import without_totals
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError

_HDF5, _ZIP, _PARQUET, _NPY = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04", b"PAR1", b"\x93NUMPY"
_FEATHER = (b"ARROW1\0", b"FEA1", b"\xff\xff\xff\xff")
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old Excel or an encrypted Office file",
    b"%PDF-": "a PDF",
    b"SQLite format 3": "a database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"version https://git-lfs": "a Git LFS pointer, not the data itself",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}
_JSON = re.compile(rb'\s*(\[\s*[\[{]|\{\s*"[^"]*"\s*:)')
_ARFF = re.compile(rb"(\s*%[^\n]*\n)*\s*@relation\b", re.IGNORECASE)
_LIBSVM = re.compile(
    rb"(#[^\n]*\n|[^\s,;:]*[ \t]*\n){0,50}[^\s,;:\"]+[ \t]+(qid:\d+ +)?\d+:[-+.\deE]+(\s+\d+:|[ \t]*[\n#])"
)


def read_table(
    path: str | os.PathLike[str], options: ColumnOptions | None = None, coded: Sequence[str] = ()
) -> Table:
    """The whole file. The columns named in `coded` keep the spelling of their numbers."""
    blocks = os.path.getsize(path) / bytestream.BLOCK_BYTES if os.path.isfile(path) else 1
    return concatenate(read_batches(path, options or ColumnOptions(), coded=coded), blocks)


def read_batches(
    path: str | os.PathLike[str],
    options: ColumnOptions,
    keep: Keep = lambda header: (),
    coded: Sequence[str] = (),
    live: bool = False,
) -> Iterator[Table]:
    """The file's rows in order, a few megabytes at a time where its format allows. "-" is standard input.

    With `live`, a pipe's rows come as they arrive. A batch may be empty if it has notes.
    """
    file, codes = os.fspath(path), missing.everywhere(options.missing)
    rows, empty = 0, None
    with bytestream.opened(file) as stream:
        source: Any = stream
        live = live and bytestream.is_pipe(stream)
        chunks = bytestream.arriving_chunks(source) if live else bytestream.chunks(stream)
        batches = _reader(file, chunks, Request(options, keep, coded, live))
        for batch in batches if options.guess_nothing else without_totals(batches):
            if len(batch) or (rows and batch.notes):
                rows += len(batch)
                yield missing.without(batch, codes)
            else:
                empty = batch
    if not rows and options.guess_nothing and empty is not None:
        yield empty
    elif not rows:
        raise InputError("the file has a header but no rows", file=file)


def _reader(file: str, chunks: Iterator[bytes], request: Request) -> Iterator[Table]:
    start, options = next(chunks, b""), request.options
    head = start[: bytestream.HEAD_BYTES]
    if (
        head.startswith((_ZIP, _PARQUET, _NPY, *_FEATHER))
        or statistical_format(head)
        or _is_hdf5(file, start)
    ):
        return _binary_reader(file, head, request)
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise InputError(f"this is {what}; export the table as CSV", file=file)
    blocks = bytestream.text_blocks(file, chain([start], chunks), options, request.live)
    first = next(blocks, None)
    if first is None:
        raise InputError("the file is empty", file=file)
    blocks = chain([first], blocks)
    if _JSON.match(first.data):
        raise InputError("this is JSON; export the table as CSV", file=file)
    if _ARFF.match(first.data):
        from ppdm_mpi.data.readers.arff import read_arff

        return read_arff(file, blocks, request)
    if options.delimiter is None and _LIBSVM.match(first.data):
        from ppdm_mpi.data.readers.libsvm import read_libsvm

        return read_libsvm(file, blocks)
    from ppdm_mpi.data.readers.delimited import read_delimited
    from ppdm_mpi.data.readers.sniffing import sniff

    return read_delimited(file, blocks, sniff(file, first, options), request)


def _is_hdf5(file: str, start: bytes) -> bool:
    """HDF5's signature stands first, or after a user block of 512 bytes, 1,024 bytes and so on."""
    offsets = [0, *(512 << power for power in range(24))]
    if any(start.startswith(_HDF5, offset) for offset in offsets):
        return True
    if len(start) < bytestream.BLOCK_BYTES or not os.path.isfile(file):
        return False
    with open(file, "rb") as stream:
        return any(os.pread(stream.fileno(), len(_HDF5), offset) == _HDF5 for offset in offsets)


def _binary_reader(file: str, head: bytes, request: Request) -> Iterator[Table]:
    if not bytestream.is_plain_file(file, head):
        raise InputError("this format cannot be read compressed or from a pipe; give a plain file", file=file)
    if head.startswith((_PARQUET, *_FEATHER)):
        from ppdm_mpi.data.readers.arrow_files import read_feather, read_parquet

        return read_parquet(file, request) if head.startswith(_PARQUET) else read_feather(file, head, request)
    if found := statistical_format(head):
        return read_statistical(file, *found, request)
    if head.startswith(_ZIP) and _is_workbook(file):
        from ppdm_mpi.data.readers.workbook import read_workbook

        return read_workbook(file, request)
    from ppdm_mpi.data.readers.arrays import read_arrays
    from ppdm_mpi.data.readers.containers import hdf5_arrays, numpy_arrays

    arrays = numpy_arrays(file, head.startswith(_ZIP)) if head.startswith((_ZIP, _NPY)) else hdf5_arrays(file)
    return read_arrays(file, arrays, request.options)


def _is_workbook(file: str) -> bool:
    import zipfile

    with bytestream.reading(file, "zip file", Exception), zipfile.ZipFile(file) as archive:
        return any(name.startswith("xl/") for name in archive.namelist())
