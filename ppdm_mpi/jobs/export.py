"""`ppdm export`: a model as an ONNX file, which runs without ppdm."""

from __future__ import annotations

from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.storage.atomic import PathLike, replacing
from ppdm_mpi.storage.ownership import mark_text
from ppdm_mpi.study.exporting.model import as_onnx
from ppdm_mpi.study.model import load_model


def export(model_path: PathLike, output: PathLike) -> dict[str, Any]:
    """Write the file, and give the type of each of its `inputs` and the order of any `classes`."""
    model = load_model(model_path)
    Guard(model_path).file(output, "ONNX")
    try:
        contents = as_onnx(model)
    except InputError as error:
        raise InputError(error.cause, file=model_path) from None
    with replacing(output, private=model.marks["holds_modules"]) as temporary:
        temporary.write_bytes(contents)
        mark_text(temporary, output, "ONNX")
    inputs = {column.source: "float64" if column.is_measured else "string" for column in model.schema.columns}
    return {"output": str(output), "inputs": inputs, "classes": list(model.schema.classes)}
