"""A kernel model's Shapley values, and its scores in ONNX."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.ramps import Ramps
from ppdm_mpi.methods.kernel.networks.representation import INDICATOR_STEP, Representation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.shapley import Effects, Question, shapley_values
from ppdm_mpi.storage.onnx_graph import Tensor, side_by_side

if TYPE_CHECKING:
    from ppdm_mpi.methods.kernel.predictor import KernelPredictor


def effects(model: KernelPredictor, X: Floats, question: Question) -> Effects:
    """Against the row that is average on the model's own scale of each column, which is 0 there."""
    scaler, owners, projection = model.scaler, question.owners, None
    if isinstance(scaler, Representation):
        owners, projection, scaler = (
            owners[scaler.sources],
            scaler.projection,
            replace(scaler, projection=None),
        )

    def explained(Z: Floats) -> Floats:
        return model.scaled_scores(Z if projection is None else Z @ projection) @ question.direction

    return shapley_values(explained, scaler.apply(X), owners, question.players)


def onnx_columns(model: KernelPredictor, X: Tensor) -> Tensor:
    """What `model.scaler` makes of the encoded rows."""
    scaler = model.scaler
    if not isinstance(scaler, Representation):
        return (X - scaler.shift) / scaler.scale
    # A curve is a sum of ramps. Curves with equally many knots are taken together.
    widths, rises = np.diff(scaler.knots), np.diff(scaler.values)
    slopes = np.divide(rises, widths, out=np.zeros(widths.shape), where=widths > 0)
    lengths = np.max((widths > 0) * np.arange(1, widths.shape[1] + 1), axis=1, initial=0)
    parts = []
    for length in np.unique(lengths):
        chosen = np.flatnonzero(lengths == length)
        read = X.take(scaler.features[chosen])
        curved = read.filled(0.0) * 0.0
        if length:
            along = read.filled(0.0).to("Unsqueeze", [2]) - scaler.knots[chosen, :length]
            curved = (along.clip(0.0, widths[chosen, :length]) * slopes[chosen, :length]).sum(2)
        parts.append(read.to("IsNaN").to("Where", 0.0, curved + scaler.values[chosen, 0]))
    Z = side_by_side(parts).take(lengths.argsort(kind="stable").argsort())
    if len(scaler.gap_features):
        gaps = X.take(scaler.gap_features).to("IsNaN").cast()
        Z = side_by_side([Z, (gaps - scaler.gap_shares) * INDICATOR_STEP])
    return Z if scaler.projection is None else Z @ scaler.projection


def onnx_features(network: KernelModel, Z: Tensor) -> Tensor:
    """The kernel's values at the centres, and then any ramps."""
    spec, mapped = network.spec, Z
    if spec.metric is not None:
        mapped = Z * spec.metric if spec.metric.ndim == 1 else Z @ spec.metric
    squares = (mapped / float(network.sigma)).squared_distances(spec.mapped(network.centres) / network.sigma)
    features = (squares.to("Sqrt") * -1.0 if spec.family == "laplace" else squares * -0.5).to("Exp")
    if not isinstance(ramps := spec.additive, Ramps):
        return features
    # The last ramp is the constant 1.
    middles, slopes = np.append((ramps.low + ramps.high) / 2, 0), ramps.heights / (ramps.high - ramps.low)
    rising = (Z.take(np.append(ramps.columns, 0)) - middles) * np.append(slopes, 0)
    return side_by_side(
        [features, rising.clip(np.append(-ramps.heights / 2, 1), np.append(ramps.heights / 2, 1))]
    )
