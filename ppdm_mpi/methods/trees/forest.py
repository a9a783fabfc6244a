"""Trees as arrays, and the model that they make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.methods.trees import using
from ppdm_mpi.methods.trees.coding import Coding, whole_numbers
from ppdm_mpi.methods.trees.loops import TOP, Codes, Int32s, loops
from ppdm_mpi.numerics.arrays import Flags, Floats, ReadArray
from ppdm_mpi.numerics.shapley import Effects, Question
from ppdm_mpi.numerics.threads import map_tiles
from ppdm_mpi.outcomes.survival.baseline import Baseline
from ppdm_mpi.storage.onnx_graph import Tensor
from ppdm_mpi.study.predictor import Predictor

_TILE_ROWS = 1 << 13
#: No stored tree is deeper, and no stored value larger, so that every sum of them is finite.
_DEEPEST, _LARGEST = 64, 1e6


class Forest(NamedTuple):
    """The nodes of some trees. A node's children come after it, side by side."""

    roots: Int32s
    #: Each node's column, cut and left child. A leaf has the cut `TOP`, and is its own child.
    links: Int32s
    #: (nodes, outputs): what a leaf adds to the scores.
    values: Floats
    #: The rows in each leaf, with noise but at least 1; and 0 at the other nodes.
    rows: Floats
    depth: int

    def add_to(self, scores: Floats, codes: Codes) -> None:
        add_leaves = loops().add_leaves

        def add(start: int, stop: int) -> None:
            add_leaves(codes[start:stop], self.roots, self.links, self.values, scores[start:stop], self.depth)

        list(map_tiles(add, len(codes), _TILE_ROWS))

    @classmethod
    def joined(cls, parts: Sequence[Forest]) -> Forest:
        starts = np.cumsum([0, *(len(part.links) for part in parts[:-1])])
        roots = [part.roots + start for part, start in zip(parts, starts, strict=True)]
        links = [part.links + np.array([0, 0, start]) for part, start in zip(parts, starts, strict=True)]
        return cls(
            np.concatenate(roots, dtype=np.int32),
            np.concatenate(links, dtype=np.int32),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.rows for part in parts]),
            max(part.depth for part in parts),
        )

    def among(self, kept: Flags) -> Forest:
        """The trees whose nodes are marked."""
        places = (kept.cumsum() - 1).astype(np.int32)
        links = self.links[kept]
        links[:, 2] = places[links[:, 2]]
        return Forest(
            places[self.roots[kept[self.roots]]], links, self.values[kept], self.rows[kept], self.depth
        )

    def first(self, trees: int) -> Forest:
        """The first so many trees, which must end where one of the joined parts did."""
        end = self.roots[trees] if trees < len(self.roots) else None
        return Forest(self.roots[:trees], self.links[:end], self.values[:end], self.rows[:end], self.depth)

    def stored(self) -> dict[str, NDArray[Any]]:
        return {name: np.atleast_1d(part) for name, part in self._asdict().items()}

    @classmethod
    def restored(cls, array: ReadArray, columns: int, outputs: int) -> Forest:
        links = array("links", (None, 3))
        nodes = len(links)
        links = whole_numbers(links, [columns, TOP + 1, nodes]).astype(np.int32, order="C")
        ahead = links[:, 2] - np.arange(nodes)
        if not np.where(links[:, 1] == TOP, ahead == 0, (ahead > 0) & (links[:, 2] < nodes - 1)).all():
            raise ValueError("its nodes do not form trees")
        roots = whole_numbers(array("roots", (None,)), nodes).astype(np.int32)
        values = array("values", (nodes, outputs)).astype(np.float64, order="C")
        rows = array("rows", (nodes,)).astype(np.float64)
        counted = (rows >= (links[:, 1] == TOP)) & (rows < 2**31)
        if not len(roots) or np.abs(values).max() > _LARGEST or not counted.all():
            raise ValueError("its trees hold impossible values")
        depth, reached = int(whole_numbers(array("depth", (1,)), _DEEPEST)[0]), roots
        for _ in range(depth):
            children, below = links[reached[links[reached, 1] < TOP], 2], np.zeros(nodes, bool)
            below[children] = below[children + 1] = True
            reached = np.flatnonzero(below).astype(np.int32)
        if (links[reached, 1] < TOP).any():
            raise ValueError("its trees are deeper than it says")
        return cls(roots, links, values, rows, depth)


def tree_outputs(outputs: int) -> int:
    """Two classes need only the second's log-odds."""
    return 1 if outputs == 2 else outputs


def widened(scores: Floats, outputs: int) -> Floats:
    """The trees' scores, with one for each class."""
    return scores * [-0.5, 0.5] if outputs == 2 else scores


@dataclass(frozen=True)
class Trees(Predictor):
    """scores = shift + scale · Σ leaves. For classes, their softmax gives the probabilities."""

    kind = "trees"
    coding: Coding
    forest: Forest
    shift: Floats
    scale: float
    #: See `importance`.
    shares: Floats | None = None
    baseline: Baseline | None = None

    @property
    def reads_gaps(self) -> bool:
        return True

    def scores(self, X: Floats) -> Floats:
        sums = np.zeros((len(X), self.forest.values.shape[1]))
        self.forest.add_to(sums, self.coding.codes(X))
        return self.shift + self.scale * widened(sums, len(self.shift))

    def effects(self, X: Floats, question: Question) -> Effects:
        values = self.scale * widened(self.forest.values, len(self.shift)) @ question.direction
        owners = question.owners[[column.feature for column in self.coding.columns]]
        base, effects = using.effects(self.forest, self.coding.codes(X), values, owners, question.players)
        return Effects(base + float(self.shift @ question.direction), effects)

    def onnx(self, X: Tensor) -> Tensor:
        factors = self.scale * widened(np.ones(1), len(self.shift))
        return using.onnx_sums(self.coding, self.forest, X) * factors + self.shift

    def importance(self) -> Floats | None:
        return self.shares

    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        arrays = {**self.coding.stored(), **self.forest.stored(), "shift": self.shift}
        arrays |= {} if self.shares is None else {"importance": self.shares}
        meta = {"scale": self.scale, "importance": self.shares is not None}
        return {**meta, **({"baseline": self.baseline.to_json()} if self.baseline else {})}, arrays

    @classmethod
    def restored(cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int) -> Trees:
        coding = Coding.restored(array, features)
        forest = Forest.restored(array, len(coding.columns), tree_outputs(outputs))
        if not np.isfinite(scale := float(meta["scale"])):
            raise ValueError("its scale is not a number")
        shares = array("importance", (features,)) if meta["importance"] else None
        baseline = Baseline.from_json(meta["baseline"]) if "baseline" in meta else None
        return cls(coding, forest, array("shift", (outputs,)).astype(np.float64), scale, shares, baseline)
