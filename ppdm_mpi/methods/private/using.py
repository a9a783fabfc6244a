"""The private model's features in ONNX. They follow `FeatureMap.apply`, its rounding included."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.methods.private.features import CONSTANT, KERNEL_WIDTH, SQUASH, FeatureMap
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy.bounded import exact_bits, lengths, rounded_columns
from ppdm_mpi.storage.onnx_graph import Tensor, side_by_side


def onnx_features(features: FeatureMap, X: Tensor) -> Tensor:
    standard = ((X.filled(0.0) - features.centre) / features.scale).clip(-20 * SQUASH, 20 * SQUASH)
    centred = X.to("IsNaN").to("Where", 0.0, (standard / SQUASH).to("Tanh") * SQUASH - features.mean)
    U = _product(centred, features.whitening)
    squares = (U * U).sum(1, keep=True) + lengths(features.landmarks).T ** 2
    distances = squares - _product(U, features.landmarks.T) * 2.0
    raw = side_by_side([(distances.clip(0.0, 40.0) / -KERNEL_WIDTH).to("Exp"), U])
    found = _product(raw, features.components) - features.offset
    found = side_by_side([found, U.zeros() + CONSTANT])
    return found / (found * found).sum(1, keep=True).to("Sqrt")


def _product(rows: Tensor, matrix: Floats) -> Tensor:
    """As `exact_product`."""
    bits, largest = exact_bits(matrix), rows.to("Abs").to("ReduceMax", [1]).to("Max", 2.0**-400)
    unit = Tensor("Pow", 2.0, (largest.to("Log") / np.log(2)).to("Floor") + (1.0 - bits))
    return ((rows / unit).to("Round") * unit) @ rounded_columns(matrix, bits)
