"""What keeps single rows from showing in the trees' sums. It is not differential privacy.

- A row's terms are clipped at five times the typical one.
- Every cell gets noise of many rows' worth, which is still there when a site takes out its own part. A leaf
  gets less, since it is summed once where a node's rows are summed for every column.
- No node is summed unless, by its size, a recipient would on average be left with enough rows of others.
- Boosting stops before the errors on its own rows stand apart from those on new ones: see `stopping`.

Without the limits on detail there is no noise, and nodes may be small.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.trees.growing import ABREAST, Sizes
from ppdm_mpi.methods.trees.loops import Terms
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.method import Task, TooFewRowsError

#: Terms are summed as whole numbers, in which the typical one is so large.
UNIT = 256
CLIP = 5.0
#: In typical rows. Every row adds to its cell's count and curvature alike, so those show more and need more.
GRADIENT_NOISE, COUNT_NOISE = 9.0, 32.0
#: A leaf gets this share of a cell's noise, and a category's level this.
LEAF_NOISE, LEVEL_NOISE = 1 / 8, 1 / 3
#: The terms of a class with fewer isolable rows get more noise, in proportion.
RARE_ROWS = 50
#: The smallest node that is summed and the smallest leaf, and the isolable rows of that node.
LIMITED, ISOLABLE_ROWS = Sizes(170, 12), 90
UNLIMITED = Sizes(20, 5)
#: A tree's cuts are chosen on a secret sample of at most about so many rows, whose sums stay below 2³¹.
MOST_ROWS = 100_000

NOISE_SHARES = Release("noise shares", "All sites learned how many of them have rows enough to seed noise.")


@dataclass(frozen=True)
class Veil:
    sizes: Sizes
    row_share: float
    #: The deviation of this site's noise on each term, in units.
    noise: Floats
    #: It follows from the site's rows, so that runs repeat and resume exactly.
    secret: Words

    def samples(self, rows: Sequence[int], done: int) -> list[Ints]:
        """For fits of so many rows at this site, some of them for each tree of the next round."""
        if self.row_share == 1:
            return [each for n in rows for each in [np.arange(n)] * ABREAST]
        random = limits.secret_generator("tree samples", self.secret, np.array(done)).bit_generator
        draws = (random.random_raw(-(-n // 4)).view("<u2")[:n] for n in rows for _ in range(ABREAST))
        return [np.flatnonzero(each <= int(self.row_share * 2**16)) for each in draws]

    def noisy(self, cells: NDArray[Any], strength: float, *step: int) -> NDArray[Any]:
        """The cells (terms, ...) with this site's share of the noise.

        The noise depends on the cells too. If another run drew the same for other sums, it would cancel.
        """
        if not self.noise.any():
            return cells
        random = limits.secret_generator("tree noise", self.secret, np.array(step), cells)
        # The difference of two uniform numbers is drawn several times as quickly as a Gaussian one.
        draws = random.bit_generator.random_raw(-(-cells.size // 2)).view("<u2")[: 2 * cells.size]
        noise = np.subtract(*draws.reshape(2, len(cells), cells[0].size), dtype=np.float32)
        noise *= (strength * 6**0.5 / 2**16 * self.noise[:, None]).astype(np.float32)
        return cells + np.rint(noise, out=noise).astype(cells.dtype).reshape(cells.shape)


def in_units(derivatives: NDArray[np.float32], typical: Floats) -> Terms:
    """The rows' terms (terms, rows): their clipped derivatives, and last their count."""
    terms = np.full((len(derivatives) + 1, derivatives.shape[1]), UNIT, np.int16)
    scaled = derivatives * (UNIT / typical[:, None]).astype(np.float32)
    terms[:-1] = np.rint(scaled.clip(-CLIP * UNIT, CLIP * UNIT, out=scaled), out=scaled)
    return terms


async def agree_on_veil(task: Task) -> Veil:
    """Refuses rows that are too few for any split."""
    fed, census, (_, X, y) = task.fed, task.census, task.data
    sizes, share = UNLIMITED, min(1.0, MOST_ROWS / census.rows)
    if fed.limited:
        sizes = LIMITED._replace(
            node=max(LIMITED.node, ISOLABLE_ROWS * census.rows / max(census.isolable.rows, 1))
        )
    sizes = Sizes(max(sizes.node, 2 * fed.min_rows), max(sizes.leaf, fed.min_rows))
    _refuse_too_few(task, sizes.node / share)

    secret = limits.secret_generator(f"trees {fed.seed} {fed.site.index}", X, y).integers(
        2**64, size=4, dtype="u8"
    )
    isolable = census.isolable.by_class
    if census.target.is_rate:
        # Events and high counts stand out from the other rows as a class does.
        high = int(np.count_nonzero(census.target.encode(y) > 0))
        isolable = await limits.isolable_rows(fed, [len(y) - high, high])
    noise = UNIT * _noise_in_rows(isolable)
    if not fed.limited:
        return Veil(sizes, share, 0 * noise, secret)
    # Whoever guessed all the rows of a tiny site could draw its noise, and so confirm the guess.
    seeds = len(X) >= limits.fewest_for_figures(fed)
    sharing = int(await fed.sum_counts(NOISE_SHARES, int(seeds)))
    if sharing < min(2, fed.site.count):
        secret, seeds, sharing = (
            np.random.default_rng().integers(2**64, size=4, dtype="u8"),
            True,
            fed.site.count,
        )
    return Veil(sizes, share, seeds * noise / max(sharing - 1, 1) ** 0.5, secret)


def _noise_in_rows(isolable: Ints) -> Floats:
    """That of each term, from each class's isolable rows."""
    if len(isolable) == 1:
        return np.array([GRADIENT_NOISE, COUNT_NOISE])
    factors = np.maximum(RARE_ROWS / np.maximum(isolable, limits.FEWEST_ROWS), 1)
    factors = factors.max(keepdims=True) if len(factors) == 2 else factors
    return np.concatenate([GRADIENT_NOISE * factors, COUNT_NOISE * factors, [COUNT_NOISE]])


def _refuse_too_few(task: Task, wanted: float) -> None:
    """The root of a fit without a fold must be large enough to be summed."""
    fed, rows, folds = task.fed, task.census.rows, len(task.folds)
    wanted *= folds / (folds - 1) if folds > 1 else 1
    if rows < wanted:
        raise TooFewRowsError(
            f"the sites hold {rows:,} rows, too few for any split by --method trees, which would need about "
            f"{max(int(wanted) + 1, rows + 1):,}{' under the limits on detail' * fed.limited}. Use --method "
            "committee, --method pooled or --method linear, which suit small tables"
        )
