"""What a check finds."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    """A kind of finding, and what the model's file says of it: no site, no cell and no figure."""

    RANGE = "a site has values outside the schema file's range in {}"
    CELLS = "a site has values that may be mistakes or codes for a missing value in {}"
    TIES = "rows that belong together were taken as separate cases, in spite of {}"
    LEAK = "at a site, the gaps say much about the label in {}"
    ZEROS = "a site has many more zeros than the others in {}"
    UNITS = "a site's values are far from the others', and may be in other units, in {}"
    GAPS = "a site has many more gaps than the others in {}"
    CODING = "the sites may number their values differently in {}"
    LABELS = "the other sites' rows predict a site's labels badly, in {}"
    COPIES = "a site has rows that repeat others"
    SHARED = "some rows seem to lie at several sites"


class Suspicion(NamedTuple):
    """One finding at one site. Its text may quote the site's cells, and is for that site's user alone."""

    kind: Kind
    #: The column, or ROWS.
    column: str
    text: str
    #: The result would be wrong, so the run stops unless the column is accepted.
    stops: bool = False
    #: The first row that it concerns, if it is about single rows.
    row: int | None = None
