"""The jobs behind the commands, which api.pyi lists.

Each is imported on first use, so that a command loads only what it runs.
"""

from ppdm_mpi.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
