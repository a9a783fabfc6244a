"""Moved. This alias goes once its importers have followed."""

import sys

from ppdm_mpi.network.mpi import world

sys.modules[__name__] = world
