"""Where earlier releases had the settings that `api.train` takes."""

from ppdm_mpi.protocols.supervised.settings import Settings

__all__ = ["Settings"]
