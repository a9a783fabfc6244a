"""Moved. This alias goes once its importers have followed."""

import sys

from ppdm_mpi.network.mpi import deadline

deadline.TIMEOUT = 300.0
sys.modules[__name__] = deadline
