"""From text in any encoding to UTF-8."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator

from ppdm_mpi.data.options import ColumnOptions

#: With every encoding to choose from, the library often takes Western text for another script.
_CANDIDATES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WESTERN = "the text is not UTF-8, and is read as Western Windows text; if it is not, name its --encoding"


class Decoder:
    """Recodes a file's chunks in order. Its encoding is settled by the first that is not plain ASCII."""

    def __init__(self, options: ColumnOptions, forgiving: bool = False) -> None:
        self.encoding = options.encoding or ("utf-8" if options.guess_nothing else None)
        self.errors = "replace" if forgiving else "strict"
        self.notes: tuple[str, ...] = ()

    def as_utf8(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Raises UnicodeError after yielding the text before any that cannot be decoded."""
        decoder, plain = None, False
        for chunk in chunks:
            if self.encoding is None and chunk.isascii() and chunk.find(0, 0, 4096) < 0:
                plain = True
                yield chunk
                continue
            if self.encoding is None:
                found = self._encoding_of(chunk)
                self.encoding = "utf_8" if plain and found != "cp1252" else found  # ASCII rules out UTF-16
            decoder = decoder or codecs.getincrementaldecoder(self.encoding)(self.errors)
            unchanged = self.encoding == "utf_8" and self.errors == "strict"  # decoding only checks it
            try:
                text = decoder.decode(chunk)
                yield chunk if unchanged else text.encode()
            except UnicodeDecodeError as error:
                yield error.object[: error.start].decode(self.encoding, "replace").encode()
                raise
        if decoder:
            yield decoder.decode(b"", final=True).encode()

    def _encoding_of(self, chunk: bytes) -> str:
        from charset_normalizer import from_bytes

        # A chunk ends with a byte 0A, which in UTF-16 is only the first half of a line end.
        whole = chunk + bytes(-len(chunk) % 4) * chunk.endswith(b"\n")
        # The library's measure of noise is made for prose, so no table may fail it, and it ranks below the
        # signs that a table gives: its line ends survive, and valid UTF-8 is no accident.
        matches = from_bytes(whole, cp_isolation=_CANDIDATES, threshold=1e9, preemptive_behaviour=False)
        lines = chunk.count(b"\n")
        tables = [m for m in matches if m.bom or 2 * str(m).count("\n") > lines or not lines]
        best = max(tables, key=lambda m: m.encoding == "utf_8" and m.multi_byte_usage > 0, default=None)
        if best is None:  # decoding then fails at the first bad byte, whose line the error names
            return "utf_8"
        if best.encoding == "cp1252":
            self.notes = (_WESTERN,)
        return best.encoding
