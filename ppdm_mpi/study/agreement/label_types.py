"""Agreeing on the Python type of the labels, so that an estimator's predictions have the type that y had."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation

_SENTENCE = (
    "Site 0 learned the type and the spelling of each site's labels, and all sites learned their union."
)
OWN_TYPE = Release("label types", _SENTENCE, "public", SITE_ZERO)
AGREED_TYPE = Release("agreed label type", _SENTENCE, "public")
RELEASES = (OWN_TYPE, AGREED_TYPE)


class LabelType(NamedTuple):
    #: NumPy's name for it, or "str", or "object" for Python's own strings.
    name: str
    #: By class name, the labels that it does not spell.
    irregular: dict[str, str | int]


async def agree_on_label_type(fed: Federation, schema: Schema, own: LabelType, listed: bool) -> Schema:
    """The schema, with the type that fits all sites' labels.

    Classes that are `listed` in a schema file were never sent, so their own spellings stay at home too.
    """
    offers = await fed.gather(OWN_TYPE, [own.name, {} if listed else own.irregular])
    joined = None
    if offers:
        kinds = sorted({kind for kind, _ in offers})
        kind = "object" if len(kinds) > 1 and {"str", "object"} & set(kinds) else np.result_type(*kinds).name
        joined = [kind, {name: value for _, values in offers[::-1] for name, value in values.items()}]
    kind, values = await fed.broadcast(AGREED_TYPE, joined)
    return replace(schema, label_type=kind, label_values=values)
