"""The settings that govern how sites sum, and the combinations that cannot work."""

from __future__ import annotations

from dataclasses import dataclass

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation import graphs
from ppdm_mpi.federation.graphs import Edge, Graph
from ppdm_mpi.options import Choice, Number, Options, Switch, Unchecked, Whole, option

PRIVACY_MODES = ("masks", "chunks", "none")
GRAPHS = ("hypercube", "inverse-chord", "cycle", "random-regular")
STEPS = ("chebyshev", "plain")

_WITHOUT_LIMITS = (
    "--allow-row-sharing lifted the limits on detail, so a site may be able to work out other sites' rows."
)
_IN_THE_CLEAR = (
    "Sums were not masked: other sites saw each site's own counts and statistics, and a statistic of a "
    "single row is that row."
)


@dataclass(frozen=True)
class Terms(Options):
    """How the sites sum. All must have the same terms, whatever the task."""

    section = "Privacy and sums"

    seed: int = option(0, "Public seed", Whole(0), "N", parameter="random_state", section="Running")
    #: One of GRAPHS, a tuple of edges, or None for the privacy mode's default.
    graph: str | tuple[Edge, ...] | None = option(
        None,
        "Who talks to whom in a sum: hypercube (default; up to 8 sites all talk to all), inverse-chord, "
        "cycle, random-regular, or a file of edges",
        Unchecked(),
        "NAME|FILE",
    )
    privacy: str = option("masks", "How a site's part of a sum is hidden", Choice(*PRIVACY_MODES))
    min_rows: int = option(5, "Fewest rows behind any released mean, covariance or atom", Whole(), "N")
    allow_row_sharing: bool = option(
        False, "Lift the limits on detail, and permit settings that give training rows away", Switch()
    )
    step: str = option("chebyshev", "The consensus step on graphs other than the hypercube", Choice(*STEPS))
    breach: float = option(
        1e-6, "With chunks, the highest chance that one neighbour gets all of a site's", Number(0, 1), "P"
    )

    @property
    def risks(self) -> list[str]:
        """The warnings that lead the statement of any run of several sites on these terms."""
        return [_WITHOUT_LIMITS] * self.allow_row_sharing + [_IN_THE_CLEAR] * (self.privacy == "none")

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
        if isinstance(self.graph, str) and self.graph not in GRAPHS:
            raise FederationError(f"graph must be one of {', '.join(GRAPHS)}, not {self.graph!r}")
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
