"""What keeps single rows from showing in the trees' sums. It is not differential privacy.

- A row's terms are clipped at five times the typical one.
- Each tree sees a secret sample of each site's rows.
- Every cell gets noise of several rows' worth, which is still there when a site takes out its own part.
- No node is summed unless, by its size, a recipient would on average be left with enough rows of others.

Without the limits on detail there is no noise, and nodes may be small.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.trees.growing import ABREAST, Sizes
from ppdm_mpi.methods.trees.loops import Int32s
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints, Words
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.method import Task

#: Terms are summed as whole numbers, in which the typical one is so large.
UNIT = 256
CLIP = 5.0
#: In typical rows. Every row adds to its cell's count and curvature alike, so those show more and need more.
GRADIENT_NOISE, COUNT_NOISE = 3.0, 7.0
#: The terms of a class with fewer isolable rows get more noise, in proportion.
RARE_ROWS = 50
#: The isolable rows of the smallest node that is summed, and the rows of the smallest leaf.
LIMITED = Sizes(125, 15)
UNLIMITED = Sizes(20, 5)
#: A tree's sample is this share of the rows, but no more than so many.
ROW_SHARE, MOST_ROWS = 0.7, 100_000

NOISE_SHARES = Release("noise shares", "All sites learned how many of them have rows enough to seed noise.")


@dataclass(frozen=True)
class Veil:
    sizes: Sizes
    row_share: float
    #: The deviation of this site's noise on each term, in units.
    noise: Floats
    #: It follows from the site's rows, so that runs repeat and resume exactly.
    secret: Words

    def sample(self, rows: Flags, *step: int) -> tuple[Int32s, Int32s]:
        """Some of the marked rows for each tree of a round, and their trees."""
        random = limits.secret_generator("tree samples", self.secret, np.array(step))
        draws = np.frombuffer(random.bytes(2 * ABREAST * len(rows)), "<u2").reshape(ABREAST, len(rows))
        chosen = [np.flatnonzero((each < round(self.row_share * 2**16)) & rows) for each in draws]
        trees = np.arange(ABREAST, dtype=np.int32).repeat([len(each) for each in chosen])
        return np.concatenate(chosen, dtype=np.int32), trees

    def noisy(self, cells: Ints, *step: int) -> Ints:
        """The cells (..., terms) with this site's share of the noise.

        The noise depends on the cells too. If another run drew the same for other sums, it would cancel.
        """
        if not self.noise.any():
            return cells
        random = limits.secret_generator("tree noise", self.secret, np.array(step), cells)
        noise = random.standard_normal(cells.shape, np.float32) * self.noise.astype(np.float32)
        return cells + np.rint(noise, out=noise).astype(np.int64)


def in_units(terms: Floats, typical: Floats) -> Int32s:
    return np.rint((terms * (UNIT / typical)).clip(-CLIP * UNIT, CLIP * UNIT)).astype(np.int32, order="C")


async def agree_on_veil(task: Task) -> Veil:
    """Refuses rows that are too few for any split."""
    fed, census, (_, X, y) = task.fed, task.census, task.data
    sizes, share = UNLIMITED, min(ROW_SHARE, MOST_ROWS / census.rows)
    if fed.limited:
        sizes = LIMITED._replace(node=LIMITED.node * census.rows / max(census.isolable.rows, 1))
    sizes = Sizes(max(sizes.node, 2 * fed.min_rows), max(sizes.leaf, fed.min_rows))
    _refuse_too_few(task, sizes.node / share)

    secret = limits.secret_generator(f"trees {fed.seed} {fed.site.index}", X, y).integers(
        2**64, size=4, dtype="u8"
    )
    noise = UNIT * _noise_in_rows(census.isolable.by_class)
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
        raise FederationError(
            f"the sites hold {rows:,} rows, too few for any split by --method trees, which would need about "
            f"{max(int(wanted) + 1, rows + 1):,}{' under the limits on detail' * fed.limited}. Use --method "
            "committee, --method pooled or --method linear, which suit small tables"
        )
