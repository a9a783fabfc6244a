"""The settings that govern how sites sum, and the combinations that cannot work."""

from __future__ import annotations

from dataclasses import dataclass

from ppdm_mpi.errors import FederationError
from ppdm_mpi.maths import graphs
from ppdm_mpi.maths.graphs import Edge, Graph

PRIVACY_MODES = ("masks", "chunks", "none")
GRAPHS = ("hypercube", "inverse-chord", "cycle", "random-regular")
STEPS = ("chebyshev", "plain")


@dataclass(frozen=True)
class Terms:
    """What all sites agree on before a run.

    `graph` is one of GRAPHS, a tuple of edges, or None for the privacy mode's default. `step` is the
    iteration on any graph but the hypercube. `breach` is the wanted bound on the probability that one
    neighbour receives all of a site's chunks. `min_rows` is the fewest rows behind a released statistic.
    """

    privacy: str = "masks"
    graph: str | tuple[Edge, ...] | None = None
    seed: int = 0
    min_rows: int = 5
    step: str = "chebyshev"
    breach: float = 1e-6

    @property
    def graph_in_use(self) -> str | tuple[Edge, ...]:
        if self.graph is not None:
            return self.graph
        return "inverse-chord" if self.privacy == "chunks" else "hypercube"

    def build_graph(self, count: int) -> Graph | None:
        """The graph on `count` sites, or None for the hypercube, which is a schedule and needs no table."""
        graph = self.graph_in_use
        if not isinstance(graph, str):
            return _listed_graph(count, graph)
        if graph == "hypercube":
            return None
        if graph == "random-regular":
            return graphs.random_regular(count, self.seed)
        return graphs.cycle(count) if graph == "cycle" else graphs.inverse_chord(count)

    def check(self, count: int) -> None:
        """Refuse settings that cannot work with `count` sites."""
        _check_choice("privacy", self.privacy, PRIVACY_MODES)
        _check_choice("step", self.step, STEPS)
        if isinstance(self.graph, str):
            _check_choice("graph", self.graph, GRAPHS)
        if self.seed < 0:
            raise FederationError(f"the seed must not be negative, and is {self.seed}")
        if self.min_rows < 1:
            raise FederationError(f"the minimum number of rows must be at least 1, and is {self.min_rows}")
        if not 0 < self.breach < 1:
            raise FederationError(f"the breach probability must lie between 0 and 1, and is {self.breach}")
        graph = self.build_graph(count)
        if self.privacy == "chunks":
            self._check_chunks(graph)

    def _check_chunks(self, graph: Graph | None) -> None:
        if graph is None:
            raise FederationError(
                "--privacy chunks cannot run on the hypercube: its breach bound is for consensus on a fixed "
                "graph, while the hypercube hands exact partial sums to a new partner in every round. "
                "Use --graph inverse-chord, or --privacy masks"
            )
        if not isinstance(self.graph_in_use, str):
            raise FederationError(
                "--privacy chunks cannot keep to an edge list: it reshuffles the sites' places for every "
                "chunk, which needs links that the list does not have. Use --privacy masks"
            )
        if graph.count > 1 and graph.is_complete:
            raise FederationError(
                f"--privacy chunks hides nothing here: the {self.graph_in_use} graph on {graph.count} sites "
                "is complete, so every site would receive every chunk of every other. Use --privacy masks"
            )


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise FederationError(f"{name} must be one of {', '.join(choices)}, and is {value!r}")


def _listed_graph(count: int, edges: tuple[Edge, ...]) -> Graph:
    for a, b in edges:
        if not (0 <= a < count and 0 <= b < count):
            raise FederationError(f"the edge list joins {a} and {b}, but the sites are 0 to {count - 1}")
    graph = Graph.from_edges(count, edges)
    apart = sorted(set(range(count)) - graph.parents().keys())
    if apart:
        shown = ", ".join(map(str, apart[:8])) + (f" and {len(apart) - 8} more" if len(apart) > 8 else "")
        sites = "sites" if len(apart) > 1 else "site"
        raise FederationError(f"the edge list is disconnected: no path leads from site 0 to {sites} {shown}")
    return graph
