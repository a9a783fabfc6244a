"""From a file's bytes, in any common compression and encoding, to blocks of whole UTF-8 lines."""

from __future__ import annotations

import codecs
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from ppdm_mpi.data.limits import MAX_LINE_BYTES
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import InputError, PpdmError

HEAD_BYTES = 1 << 16
BLOCK_BYTES = 1 << 21

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\xfd7zXZ\x00": "lzma"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Block(NamedTuple):
    """Whole lines of UTF-8, each ending in LF. No block ends inside a quoted cell."""

    data: bytes
    #: The number, in the file, of its first line.
    line: int
    notes: tuple[str, ...] = ()

    def from_line(self, line: int) -> Block:
        """What is left of this block from the given line of the file on."""
        if line <= self.line:
            return self
        rest = self.data.split(b"\n", line - self.line)[-1]
        return self._replace(data=rest, line=line)


@contextmanager
def opened(file: str) -> Iterator[BinaryIO]:
    """The file's bytes, decompressed. Any failure to read them, inside the block too, names the file."""
    with ExitStack() as stack:
        stack.enter_context(reading(file, "file"))
        stream = stack.enter_context(
            open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-")
        )
        for magic, module in _COMPRESSIONS.items():
            if stream.peek(8).startswith(magic):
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


def chunks(head: bytes, stream: BinaryIO) -> Iterator[bytes]:
    yield head
    while len(head) == HEAD_BYTES and (chunk := stream.read(BLOCK_BYTES)):
        yield chunk + stream.readline(HEAD_BYTES)  # a chunk that ends a line needs no cutting and joining


def text_blocks(file: str, head: bytes, source: Iterator[bytes], options: ColumnOptions) -> Iterator[Block]:
    """The text in blocks, from its first line that is neither blank nor skipped."""
    encoding = options.encoding or _wide_encoding(head)
    if encoding is None and head.count(0) > len(head) // 2:
        raise InputError(
            "this is not text, nor any format that can be read; export the table as CSV", file=file
        )
    started = False
    for block in _whole_lines(file, source if encoding is None else _transcode(file, source, encoding)):
        if block.line == 1:
            block = block._replace(data=block.data.removeprefix(codecs.BOM_UTF8))
        block = block.from_line(options.skip_lines + 1)
        started = started or bool(block.data.strip())
        if started:
            yield _as_utf8(file, block)


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:400:2], head[1:400:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and others.count(0) < len(others) / 10:
            return encoding
    return None


def _transcode(file: str, source: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(source, encoding):
            yield text.encode()
    except UnicodeError as error:
        raise InputError(f"this is not {encoding} text ({error}); name its --encoding", file=file) from None


def _as_utf8(file: str, block: Block) -> Block:
    if block.data.isascii():
        return block
    try:
        block.data.decode()
        return block
    except UnicodeDecodeError as error:
        line = block.line + block.data.count(b"\n", 0, error.start)
    try:
        text = block.data.decode("cp1252")
    except UnicodeDecodeError:
        cause = "this is neither UTF-8 nor Western Windows text; if it is text at all, name its --encoding"
        raise InputError(cause, file=file, line=line) from None
    note = "the text is not UTF-8, and is read as Western Windows text; if it is not, name its --encoding"
    return Block(text.encode(), block.line, (note,))


def _whole_lines(file: str, source: Iterator[bytes]) -> Iterator[Block]:
    """Cut where a line ends. The first chunk joins the second, so that a small file is one block."""
    rest, line = next(source, b""), 1
    for chunk in source:
        data = rest + chunk
        if b"\r" in data:  # a CR at the very end may be half of a CRLF
            data = _unix(data[:-1]) + b"\r" if data.endswith(b"\r") else _unix(data)
        if len(data) > MAX_LINE_BYTES:
            lengths = np.diff(np.flatnonzero(np.frombuffer(b"\n" + data + b"\n", np.uint8) == ord("\n"))) - 1
            if lengths.max() > MAX_LINE_BYTES:
                cause = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                raise InputError(cause, file=file, line=line + int(lengths.argmax()))
        # The first block must show some rows below the header, however long they are.
        cut = 0 if line == 1 and count_lines(data) < 4 else _last_row_end(data)
        rest = data[cut:]
        if cut:
            yield (block := Block(data[:cut], line))
            line += count_lines(block.data)
    if rest := _unix(rest):
        yield Block(rest if rest.endswith(b"\n") else rest + b"\n", line)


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
