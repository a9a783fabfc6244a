"""The `ppdm` command. It parses and prints; the work is behind `ppdm_mpi.api`."""
