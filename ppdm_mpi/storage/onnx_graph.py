"""A computation in ONNX's standard operators, written like NumPy. Only `serialised` needs onnx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from ppdm_mpi import __version__
from ppdm_mpi.errors import InputError

#: ONNX's codes for types.
INT64, STRING, DOUBLE = 7, 8, 11
_OPSET, _ML_OPSET, _IR_VERSION = 20, 4, 9
_INPUT = "input"
_LARGEST_BYTES = 2**31 - 2**24


class Tensor:
    """The result of one operator. Its inputs are tensors, or constants: arrays, numbers and text."""

    __array_ufunc__ = None  # so that NumPy leaves `array * tensor` to this class

    def __init__(self, operator: str, *inputs: Any, **attributes: Any) -> None:
        self.operator, self.inputs, self.attributes = operator, inputs, attributes

    @classmethod
    def column(cls, name: str, kind: int) -> Tensor:
        """An input of the graph, of shape (rows, 1)."""
        return cls(_INPUT, name=name, kind=kind)

    def __add__(self, other: Any) -> Tensor:
        return Tensor("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return Tensor("Sub", self, other)

    def __mul__(self, other: Any) -> Tensor:
        return Tensor("Mul", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return Tensor("Div", self, other)

    def __matmul__(self, other: Any) -> Tensor:
        return Tensor("MatMul", self, other)

    def to(self, operator: str, *others: Any, **attributes: Any) -> Tensor:
        return Tensor(operator, self, *others, **attributes)

    def cast(self, kind: int = DOUBLE) -> Tensor:
        return self.to("Cast", to=kind)

    def take(self, columns: Any) -> Tensor:
        """self[:, columns]"""
        return self.to("Gather", np.asarray(columns, np.int64), axis=1)

    def index(self, table: Any) -> Tensor:
        """table[self]"""
        return Tensor("Gather", table, self, axis=0)

    def sum(self, axis: int, keep: bool = False) -> Tensor:
        return self.to("ReduceSum", [axis], keepdims=int(keep))

    def clip(self, low: Any, high: Any) -> Tensor:
        return self.to("Max", low).to("Min", high)

    def filled(self, gaps: Any) -> Tensor:
        """With these values in place of NaN."""
        return self.to("IsNaN").to("Where", gaps, self)

    def zeros(self) -> Tensor:
        """(n, 1): a 0 for each row, which gives a constant that many rows."""
        return self.take([0]).filled(0.0) * 0.0

    def squared_distances(self, centres: Any) -> Tensor:
        """(n, M), from the rows (n, d) to the centres (M, d)."""
        own = (self * self).sum(1, keep=True)
        return (own + np.square(centres).sum(axis=1) - self @ (2 * centres.T)).to("Max", 0.0)


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    return Tensor("Concat", *parts, axis=1)


def serialised(
    inputs: Sequence[Tensor],
    outputs: Mapping[str, tuple[Tensor, int, Sequence[int]]],
    notes: Mapping[str, str],
) -> bytes:
    """The file's contents. Each output has a type, and its sizes after the rows."""
    try:
        from onnx import helper, numpy_helper
    except ImportError:
        raise InputError("export needs the onnx package: pip install 'ppdm-mpi[onnx]'") from None

    names = {each: each.attributes["name"] for each in inputs}
    if taken := outputs.keys() & names.values():
        raise InputError(f"the column {taken.pop()!r} has the name of an output; rename it, and train again")
    nodes: list[Any] = []
    constants: list[Any] = []
    prefix = "_" * (1 + max(len(n) - len(n.lstrip("_")) for n in names.values()))

    def name_of(value: Any) -> str:
        if isinstance(value, Tensor):
            return str(names[value])
        array = np.asarray(value, object if np.asarray(value).dtype.kind == "U" else None)
        constants.append(numpy_helper.from_array(array, f"{prefix}c{len(constants)}"))
        return str(constants[-1].name)

    needs: dict[Tensor, list[Tensor]] = {}
    waiting = [tensor for tensor, _, _ in outputs.values()]
    while waiting:
        if (tensor := waiting.pop()) not in needs:
            needs[tensor] = [each for each in tensor.inputs if isinstance(each, Tensor)]
            waiting += needs[tensor]
    for tensor in TopologicalSorter(needs).static_order():
        if (operator := tensor.operator) != _INPUT:
            names[tensor] = name = f"{prefix}t{len(nodes)}"
            results = [name, *[f"{name}_counts"] * (operator == "StringSplit")]
            domain = "ai.onnx.ml" if operator == "LabelEncoder" else ""
            given = list(map(name_of, tensor.inputs))
            nodes.append(helper.make_node(operator, given, results, domain=domain, **tensor.attributes))
    nodes += [helper.make_node("Identity", [names[each]], [name]) for name, (each, _, _) in outputs.items()]
    if sum(len(each.raw_data) for each in constants) > _LARGEST_BYTES:
        raise InputError("the model is too large for one ONNX file, which holds 2 GB")

    graph = helper.make_graph(
        nodes,
        "ppdm",
        [helper.make_tensor_value_info(names[each], each.attributes["kind"], ["rows", 1]) for each in inputs],
        [
            helper.make_tensor_value_info(name, kind, ["rows", *size])
            for name, (_, kind, size) in outputs.items()
        ],
        constants,
    )
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    model = helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=opsets,
        producer_name="ppdm-mpi",
        producer_version=__version__,
    )
    helper.set_model_props(model, dict(notes))
    return bytes(model.SerializeToString())
