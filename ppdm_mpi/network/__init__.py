"""Sites, their messages and the ledger, in one process or over MPI."""
