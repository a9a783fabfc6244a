"""From a file's bytes, in any common compression and encoding, to blocks of whole UTF-8 lines."""

from __future__ import annotations

import codecs
import importlib
import io
import os
import re
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from ppdm_mpi.data.limits import MAX_LINE_BYTES
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers.decoding import Decoder
from ppdm_mpi.errors import InputError, PpdmError

HEAD_BYTES = 1 << 16
BLOCK_BYTES = 1 << 21

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9](1AY&|\x17rE8)": "bz2", rb"\xfd7zXZ\x00": "lzma"}
#: Seconds for which a pipe's next rows are awaited, before those that have arrived are passed on.
_PATIENCE = 0.1
#: A line with a number for a cell. Titles and headers seldom have one.
_ROW_OF_DATA = re.compile(rb'(^|[,;|\t])[ "]*[-+]?[0-9][0-9.]*"?([,;|\t\r\n]| +[-+]?[0-9])', re.MULTILINE)


class Block(NamedTuple):
    """Whole lines of UTF-8, each ending in LF. No block ends inside a quoted cell."""

    data: bytes
    #: The number, in the file, of its first line.
    line: int
    notes: tuple[str, ...] = ()
    #: How many lines it has, if they have been counted.
    lines: int | None = None

    def from_line(self, line: int) -> Block:
        """What is left of this block from the given line of the file on."""
        if line <= self.line:
            return self
        rest = self.data.split(b"\n", min(line - self.line, len(self.data)))[-1]
        return self._replace(data=rest, line=line, lines=None)


@contextmanager
def opened(file: str) -> Iterator[BinaryIO]:
    """The file's bytes, decompressed. Any failure to read them, inside the block too, names the file."""
    with ExitStack() as stack:
        stack.enter_context(reading(file, "file"))
        stream = stack.enter_context(
            open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-")
        )
        for magic, module in _COMPRESSIONS.items():
            if re.match(magic, stream.peek(8)):
                stack.enter_context(reading(file, "compressed file", Exception))
                stream = stack.enter_context(importlib.import_module(module).open(stream))
                break
        yield stream


@contextmanager
def reading(file: str, what: str, damage: type[Exception] = OSError) -> Iterator[None]:
    """Report `damage` as bad input. Libraries raise almost anything at a damaged file."""
    try:
        yield
    except (PpdmError, MemoryError):
        raise
    except damage as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read the {what}: {os.strerror(error.errno)}", file=file) from error
        raise InputError(f"the {what} is damaged or cut short ({error})", file=file) from error


def is_plain_file(file: str, head: bytes) -> bool:
    """Whether the file can be opened again, and begins with the bytes that were read from it."""
    if not os.path.isfile(file):
        return False
    with open(file, "rb") as stream:
        return head.startswith(stream.read(4))


def is_pipe(stream: BinaryIO) -> bool:
    """Whether the stream is a pipe or terminal itself, and not a file or a decompressor."""
    return isinstance(stream, io.BufferedReader) and not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def chunks(stream: BinaryIO) -> Iterator[bytes]:
    """The stream in pieces that end with a line, or at least with a character."""
    while chunk := stream.read(BLOCK_BYTES):
        rest = stream.readline(HEAD_BYTES)
        while rest[-1:] >= b"\x80" and len(rest) < 2 * HEAD_BYTES and (byte := stream.read(1)):
            rest += byte
        yield chunk + rest


def arriving_chunks(stream: io.BufferedReader) -> Iterator[bytes]:
    """Like `chunks`, for a pipe whose rows are wanted as they arrive. The first piece shows a row of data."""
    first = True
    while chunk := bytearray(stream.read1(BLOCK_BYTES)):
        deadline = time.monotonic() + _PATIENCE
        while len(chunk) < BLOCK_BYTES or (chunk[-1] >= 0x80 and len(chunk) < 2 * BLOCK_BYTES):
            ready = chunk.rstrip(b"\0").endswith((b"\n", b"\r"))
            if first and ready:
                ready = count_lines(bytes(chunk)) > 9 or _ROW_OF_DATA.search(chunk) is not None
            if ready and not select.select([stream], [], [], max(deadline - time.monotonic(), 0))[0]:
                break
            if not (more := stream.read1(BLOCK_BYTES)):
                break
            chunk += more
        first = False
        yield bytes(chunk)


def text_blocks(file: str, source: Iterator[bytes], options: ColumnOptions, live: bool) -> Iterator[Block]:
    """The text in blocks, from its first line that is neither blank nor skipped."""
    forgiving = options.guess_nothing or (live and options.skip_broken_lines)
    decoder, started = Decoder(options, forgiving), False
    for block in _whole_lines(file, decoder, source, live, forgiving):
        if block.line == 1:
            if block.data.count(0, 0, HEAD_BYTES) > min(len(block.data), HEAD_BYTES) // 2 - 1 > 0:
                cause = "this is not text, nor any format that can be read; export the table as CSV"
                raise InputError(cause, file=file)
            block = block._replace(data=block.data.removeprefix(codecs.BOM_UTF8))
        block = block.from_line(options.skip_lines + 1)
        started = started or bool(block.data.strip())
        if started:
            yield block._replace(notes=decoder.notes)
    if not started and options.skip_lines:
        raise InputError(f"no row is left after --skip-lines {options.skip_lines}", file=file)


def _whole_lines(
    file: str, decoder: Decoder, source: Iterator[bytes], live: bool, ignore_quotes: bool
) -> Iterator[Block]:
    """Decode, and cut where a row ends."""
    rest, line = b"", 1
    try:
        for chunk in decoder.as_utf8(source):
            data = rest + chunk
            if b"\r" in data:  # a CR at the very end may be half of a CRLF
                data = _unix(data[:-1]) + b"\r" if data.endswith(b"\r") else _unix(data)
            _check_line_lengths(file, data, line)
            cut = data.rfind(b"\n") + 1 if ignore_quotes else _last_row_end(data)
            # The first block must show some rows below the header, and all of a small file.
            if line == 1 and not live and (len(data) < BLOCK_BYTES or count_lines(data) < 4):
                cut = 0
            rest = data[cut:]
            if cut:
                lines = count_lines(whole := data[:cut])
                yield Block(whole, line, lines=lines)
                line += lines
    except UnicodeError:
        cause = f"this is not {decoder.encoding} text; if it is text at all, name its --encoding"
        raise InputError(cause.replace("_", "-"), file=file, line=line + count_lines(rest)) from None
    if rest := _unix(rest):
        yield Block(rest if rest.endswith(b"\n") else rest + b"\n", line)


def _check_line_lengths(file: str, data: bytes, line: int) -> None:
    if len(data) > MAX_LINE_BYTES:
        lengths = np.diff(np.flatnonzero(np.frombuffer(b"\n" + data + b"\n", np.uint8) == ord("\n"))) - 1
        if lengths.max() > MAX_LINE_BYTES:
            cause = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            raise InputError(cause, file=file, line=line + int(lengths.argmax()))


def count_lines(data: bytes) -> int:
    """Several times as fast as bytes.count, and other threads can run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _unix(data: bytes) -> bytes:
    bare = data.replace(b"\r", b"")  # far faster than a search for two bytes
    codes = np.frombuffer(data, np.uint8)
    if np.count_nonzero((codes[:-1] == ord("\r")) & (codes[1:] == ord("\n"))) == len(data) - len(bare):
        return bare
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _last_row_end(data: bytes) -> int:
    """The last line end with an even number of quotes before it, or the very last if a quote is stray."""
    cut = last = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, cut) if b'"' in data else 0
    while quotes % 2:
        before = data.rfind(b"\n", 0, data.rfind(b'"', 0, cut)) + 1
        quotes -= data.count(b'"', before, cut)
        cut = before
    return cut or last
