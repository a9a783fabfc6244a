"""Passing a model from the site that has it to all others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.study.predictor import Predictor


async def share_model(
    fed: Federation,
    release: Release,
    holder: int,
    model: tuple[Schema, Predictor] | None,
    kind: type[Predictor],
) -> tuple[Schema, Predictor]:
    """The model that the site `holder` has, at every site. It travels in the form that the model file has."""
    header: Any = None
    arrays: Sequence[Any] = ()
    if model:
        meta, named = model[1].stored()
        named = {name: array for name, array in named.items() if array is not None}
        header = {"schema": model[0].to_json(), "meta": meta, "arrays": list(named)}
        arrays = [np.array(array) for array in named.values()]
    if holder != 0 and fed.site.index == holder:
        fed.send(release, 0, *arrays, header=header)
    elif holder != 0 and fed.site.index == 0:
        message = await fed.receive(release, holder)
        header, arrays = message.header, message.arrays
    header = await fed.broadcast(release, header)
    named = {
        name: await fed.broadcast(release, arrays[place] if fed.site.index == 0 else None)
        for place, name in enumerate(header["arrays"])
    }
    schema = Schema.from_json(header["schema"])
    shape = len(schema.features), len(schema.classes) or 1
    return schema, kind.restored(header["meta"], lambda name, _: named[name], *shape)
