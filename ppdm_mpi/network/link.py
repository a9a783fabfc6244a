"""Moved. This alias goes once its importers have followed."""

import sys

from ppdm_mpi.network.mpi import link

sys.modules[__name__] = link
