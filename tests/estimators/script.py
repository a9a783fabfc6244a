"""A user's own mpi4py script, for test_over_mpi.py. Each rank writes what it saw to the given folder."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_iris

from ppdm_mpi import (
    CollaborativeDictionary,
    CommitteeClassifier,
    PooledRidgeClassifier,
    PpdmError,
    masked_sum,
)

warnings.simplefilter("ignore")
folder, world = Path(sys.argv[1]), MPI.COMM_WORLD
rank, seen = world.rank, {}
X, species = load_iris(return_X_y=True, as_frame=True)
y = species.map({0: "007", 1: "b", 2: "C"})
# Only rank 0 has the first class, and rank 1 has its columns in another order.
own = np.where(species == 0, 0, np.arange(150) % 3) == rank
mine, labels = X[own].iloc[:, :: -1 if rank == 1 else 1], y[own]
fixed = {"sigma": 2.0, "ridge": 1e-3}

pending = world.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
for name, model in {
    "committee": CommitteeClassifier(kernel="gaussian", basis_size=32, ledger=folder / "ledger"),
    "exact": CommitteeClassifier(modules="exact", allow_row_sharing=True, **fixed),
    "pooled": PooledRidgeClassifier(graph="cycle", **fixed),
}.items():
    model.fit(mine, labels, comm=world).save(folder / f"{name}-{rank}.h5")
    seen[name] = model.decision_function(X[mine.columns].to_numpy()).tolist()
    seen["classes"] = model.classes_.tolist()

dictionary = CollaborativeDictionary(atoms=2).fit(mine, comm=world)
dictionary.save(folder / "dictionary")
seen["densities"] = dictionary.score_samples(X).tolist()

failures = {
    "labels": lambda: CommitteeClassifier().fit(mine, labels[: -1 if rank == 2 else None], comm=world),
    "shape": lambda: PooledRidgeClassifier().fit(np.ones(5) if rank == 0 else mine, labels, comm=world),
    "cell": lambda: PooledRidgeClassifier().fit(mine * (np.inf if rank == 1 else 1), labels, comm=world),
    "sigma": lambda: PooledRidgeClassifier(sigma=1 + (rank == 1)).fit(mine, labels, comm=world),
    "graph": lambda: masked_sum(1, world, graph="cycle" if rank == 2 else None),
    "length": lambda: masked_sum(np.ones(2 + (rank == 1)), world),
    "both": lambda: PooledRidgeClassifier().fit(mine, labels, sites=2, comm=world),
}
for name, call in failures.items():
    try:
        call()
    except PpdmError as error:
        seen[name] = str(error)

seen["sum"] = masked_sum([rank, 1] if rank else [0.25, 1], world).tolist()
seen["half"] = int(masked_sum(10 + rank, world.Split(rank % 2)))
if rank == 1:
    seen["alone"] = PooledRidgeClassifier(**fixed).fit(X, y, sites=5).summary_["sites"]
world.send(rank, (rank + 1) % 3)
seen["own message"] = pending.wait()
(folder / f"{rank}.json").write_text(json.dumps(seen))
